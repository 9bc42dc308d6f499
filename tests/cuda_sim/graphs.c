// Stream capture and replay, with the rules for spoiling a capture that were measured on an H200. A capture here has
// one stream: where a real one would draw a second stream in, this one is spoilt.
#include "sim.h"

enum { GLOBAL_MODE, THREAD_MODE, RELAXED_MODE };

struct Capture {
    Capture *older;
    int device, mode, active, spoilt;
    const int *thread;
    size_t count;
    struct {
        Action action;
        void *argument;
    } *nodes;
};

static Capture *newest;
static int active_count;
static __thread int thread_mode;

int spoil(Capture *capture, int status) {
    capture->spoilt = 1;
    return status;
}

int capture_status(const Capture *capture) { return capture && capture->spoilt ? CAPTURE_INVALIDATED : SUCCESS; }
int is_active(const Capture *capture) { return capture && capture->active; }
int is_any_capture_active(void) { return active_count > 0; }

int check_unsafe_call(void) {
    int status = SUCCESS;
    for (Capture *capture = newest; capture && thread_mode != RELAXED_MODE; capture = capture->older) {
        const int own = capture->thread == &thread_mode;
        if (capture->active && (own ? capture->mode != RELAXED_MODE : capture->mode + thread_mode == GLOBAL_MODE))
            status = spoil(capture, CAPTURE_UNSUPPORTED);
    }
    return status;
}

int check_context_wide_call(int device) {
    int status = SUCCESS;
    for (Capture *capture = newest; capture; capture = capture->older)
        if (capture->active && capture->device == device) status = spoil(capture, CAPTURE_UNSUPPORTED);
    return status;
}

void add_node(Capture *capture, Action action, void *argument) {
    capture->nodes = realloc(capture->nodes, (capture->count + 1) * sizeof *capture->nodes);
    capture->nodes[capture->count].action = action;
    capture->nodes[capture->count++].argument = argument;
}

EXPORT int cuThreadExchangeStreamCaptureMode(int *mode) {
    ENTER_WITH(0, 0, 0);
    const int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SUCCESS;
}

EXPORT int cuStreamBeginCapture(Handle stream, int mode) {
    ENTER_WITH(1, 0, stream);
    TRY(check_stream(stream));
    if (stream <= 1 || *capture_of(stream)) return CAPTURE_UNSUPPORTED;
    Capture *capture = malloc(sizeof *capture);
    *capture = (Capture){newest, current_device(), mode, 1, 0, &thread_mode, 0, NULL};
    *capture_of(stream) = newest = capture;
    active_count++;
    return SUCCESS;
}

EXPORT int cuStreamEndCapture(Handle stream, Handle *graph) {
    ENTER_WITH(1, 0, stream);
    Capture **slot = capture_of(stream), *capture = slot ? *slot : NULL;
    if (!capture) return INVALID_VALUE;
    capture->active = 0;
    active_count--;
    *slot = NULL;
    *graph = open_handle(GRAPH, capture);
    return capture_status(capture);
}

EXPORT int cuStreamIsCapturing(Handle stream, int *state) {
    ENTER_WITH(stream <= 2, 0, stream);
    Capture **slot = capture_of(stream);
    if (!slot) return INVALID_HANDLE;
    if (implicit_capture(stream)) return CAPTURE_IMPLICIT;  // asking is the one use that spoils nothing
    *state = *slot ? 1 + (*slot)->spoilt : 0;
    return SUCCESS;
}

EXPORT int cuGraphGetNodes(Handle graph, Handle *nodes, size_t *count) {
    ENTER_WITH(0, 0, 0);
    const Capture *capture = find_handle(GRAPH, graph);
    if (!capture || nodes) return INVALID_VALUE;
    *count = capture->count;
    return SUCCESS;
}

EXPORT int cuGraphInstantiateWithFlags(Handle *executable, Handle graph, uint64_t flags) {
    (void)flags;
    ENTER();
    *executable = graph;
    return find_handle(GRAPH, graph) ? SUCCESS : INVALID_VALUE;
}

static void replay(void *argument) {
    const Capture *capture = *(Capture **)argument;
    for (size_t index = 0; index < capture->count; index++)
        capture->nodes[index].action(capture->nodes[index].argument);
}

EXPORT int cuGraphLaunch(Handle executable, Handle stream) {
    ENTER_WITH(1, 0, stream);
    TRY(check_stream(stream));
    Capture *capture = find_handle(GRAPH, executable);
    if (!capture) return INVALID_VALUE;
    enqueue(stream, replay, memcpy(malloc(sizeof capture), &capture, sizeof capture));
    return SUCCESS;
}
