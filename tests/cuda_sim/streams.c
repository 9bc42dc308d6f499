// Streams and events. Lazy streams run nothing until the host waits, and then only what that wait needs.
#include "sim.h"

enum { LEGACY = 1, PER_THREAD = 2, NON_BLOCKING = 1, POLLS_BEFORE_PROGRESS = 500 };

typedef struct Task {
    struct Task *next;
    Action action;
    void *argument;
} Task;

// Never freed, since its work may outlive its handle.
typedef struct Stream {
    struct Stream *older;
    int device, blocking, polls;
    uint64_t identity, queued, finished;
    Capture *capture;
    Task *first, *last;
} Stream;

// The point at which a stream has finished this many tasks.
typedef struct {
    Stream *stream;
    uint64_t tasks;
} Mark;

typedef struct {
    int device, polls;
    size_t mark_count;
    Mark *marks;
    Capture *capture;  // in which it was recorded
} Event;

static Stream *newest, *legacy[DEVICE_COUNT];
static __thread Stream *per_thread[DEVICE_COUNT];
static int ignores_waits;

EXPORT void sim_ignore_waits(int value) { ignores_waits = value; }

static Stream *new_stream(int blocking) {
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){.older = newest, .device = current_device(), .blocking = blocking};
    stream->identity = newest ? newest->identity + 1 : 0;
    return newest = stream;
}

static Stream *find_stream(Handle handle) {
    if (handle > PER_THREAD) return find_handle(STREAM, handle);
    Stream **slot = handle == PER_THREAD ? &per_thread[current_device()] : &legacy[current_device()];
    return *slot ? *slot : (*slot = new_stream(handle == PER_THREAD));
}

static Mark end_of(Stream *stream) { return (Mark){stream, stream->queued}; }
static int is_reached(Mark mark) { return mark.stream->finished >= mark.tasks; }

static void run_to(Mark mark) {
    while (!is_reached(mark)) {
        Task *task = mark.stream->first;
        mark.stream->first = task->next;
        task->action(task->argument);
        mark.stream->finished++;
        free(task->argument);
        free(task);
    }
}

static void append(Stream *stream, Action action, void *argument) {
    Task *task = malloc(sizeof *task);
    *task = (Task){NULL, action, argument};
    *(stream->first ? &stream->last->next : &stream->first) = task;
    stream->last = task;
    stream->queued++;
    if (eager) run_to(end_of(stream));
}

static void *copy_of(Mark mark) { return memcpy(malloc(sizeof mark), &mark, sizeof mark); }
void *new_mark(Handle handle) { return copy_of(end_of(find_stream(handle))); }
void await_mark(void *mark) { run_to(*(Mark *)mark); }
void do_nothing(void *unused) { (void)unused; }

static void order_after(Stream *stream, Mark mark) {
    if (!is_reached(mark)) append(stream, await_mark, copy_of(mark));
}

// The legacy stream and the blocking streams of its device wait for each other.
static void order_implicitly(Stream *stream) {
    Stream *own_legacy = legacy[stream->device];
    if (stream->blocking && own_legacy) order_after(stream, end_of(own_legacy));
    if (stream != own_legacy) return;
    for (Stream *other = newest; other; other = other->older)
        if (other->blocking && other->device == stream->device) order_after(stream, end_of(other));
}

Capture **capture_of(Handle handle) { return find_stream(handle) ? &find_stream(handle)->capture : NULL; }

static Capture *capture_tied_to(const Stream *stream) {
    if (!is_any_capture_active() || stream != legacy[stream->device]) return NULL;
    for (Stream *other = newest; other; other = other->older)
        if (other->blocking && other->device == stream->device && other->capture) return other->capture;
    return NULL;
}

Capture *implicit_capture(Handle handle) { return capture_tied_to(find_stream(handle)); }

static int check_usable(Stream *stream) {
    if (!stream) return INVALID_HANDLE;
    return capture_tied_to(stream) ? spoil(capture_tied_to(stream), CAPTURE_IMPLICIT) : SUCCESS;
}

// For the calls that no captured stream takes.
static int check_not_captured(Stream *stream) {
    TRY(check_usable(stream));
    return stream->capture ? spoil(stream->capture, CAPTURE_UNSUPPORTED) : SUCCESS;
}

static int check_event(Event *event) {
    if (!event) return INVALID_HANDLE;
    if (event->capture) return is_active(event->capture) ? spoil(event->capture, CAPTURED_EVENT) : INVALID_VALUE;
    return check_unsafe_call();
}

int check_stream(Handle handle) {
    Stream *stream = find_stream(handle);
    TRY(check_usable(stream));
    return stream->device == current_device() ? capture_status(stream->capture) : INVALID_HANDLE;
}

void enqueue(Handle handle, Action action, void *argument) {
    Stream *stream = find_stream(handle);
    if (stream->capture) {
        add_node(stream->capture, action, argument);
        return;
    }
    order_implicitly(stream);
    append(stream, action, argument);
}

int finish_stream(Handle handle) {
    Stream *stream = find_stream(handle);
    TRY(check_not_captured(stream));
    TRY(check_unsafe_call());
    order_implicitly(stream);
    run_to(end_of(stream));
    return fault_status();
}

EXPORT int cuStreamCreate(Handle *handle, unsigned flags) {
    ENTER();
    *handle = open_handle(STREAM, new_stream(!(flags & NON_BLOCKING)));
    return SUCCESS;
}

EXPORT int cuStreamDestroy(Handle handle) {
    ENTER_WITH(1, 0, handle);
    if (!find_handle(STREAM, handle)) return INVALID_HANDLE;
    close_handle(handle);
    return SUCCESS;
}

EXPORT int cuStreamGetCtx(Handle handle, Handle *context) {
    ENTER_WITH(handle <= PER_THREAD, 0, handle);
    Stream *stream = find_stream(handle);
    TRY(check_not_captured(stream));
    *context = device_context(stream->device);
    return SUCCESS;
}

EXPORT int cuStreamGetId(Handle handle, uint64_t *identity) {
    ENTER_WITH(handle <= PER_THREAD, 0, handle);
    Stream *stream = find_stream(handle);
    TRY(check_not_captured(stream));
    *identity = stream->identity;
    return SUCCESS;
}

EXPORT int cuStreamGetFlags(Handle handle, unsigned *flags) {
    ENTER_WITH(handle <= PER_THREAD, 0, handle);
    const Stream *stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    *flags = handle > PER_THREAD && !stream->blocking ? NON_BLOCKING : 0;
    return SUCCESS;
}

EXPORT int cuStreamGetDevice(Handle handle, int *device) {
    ENTER_WITH(handle <= PER_THREAD, 0, handle);
    const Stream *stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    *device = stream->device;
    return SUCCESS;
}

EXPORT int cuStreamSynchronize(Handle handle) {
    ENTER_WITH(1, 0, handle);
    return finish_stream(handle);
}

// A loop that only polls must end too.
EXPORT int cuStreamQuery(Handle handle) {
    ENTER_WITH(1, 0, handle);
    Stream *stream = find_stream(handle);
    TRY(check_not_captured(stream));
    TRY(check_unsafe_call());
    order_implicitly(stream);
    if (++stream->polls % POLLS_BEFORE_PROGRESS == 0) run_to(end_of(stream));
    return is_reached(end_of(stream)) ? fault_status() : NOT_READY;
}

EXPORT int cuStreamWaitEvent(Handle handle, Handle event_handle, unsigned flags) {
    ENTER_WITH(1, 0, handle);
    Stream *stream = find_stream(handle);
    Event *event = find_handle(EVENT, event_handle);
    if (!event) return INVALID_HANDLE;
    TRY(check_usable(stream));
    if (stream->capture && event->capture != stream->capture) return spoil(stream->capture, CAPTURE_ISOLATION);
    if (event->capture != stream->capture) return spoil(event->capture, CAPTURE_ISOLATION);
    for (size_t i = 0; i < event->mark_count && !ignores_waits; i++) order_after(stream, event->marks[i]);
    return flags ? INVALID_VALUE : SUCCESS;
}

// Newer streams go first, which is the order least likely to hide a missing wait.
void finish_device(int device) {
    for (Stream *stream = newest; stream; stream = stream->older)
        if (stream->device == device) run_to(end_of(stream));
}

EXPORT int cuCtxSynchronize(void) {
    ENTER();
    TRY(check_context_wide_call(current_device()));
    finish_device(current_device());
    return fault_status();
}

EXPORT int cuEventCreate(Handle *handle, unsigned flags) {
    (void)flags;
    ENTER();
    Event *event = calloc(1, sizeof *event);
    event->device = current_device();
    *handle = open_handle(EVENT, event);
    return SUCCESS;
}

EXPORT int cuEventDestroy(Handle handle) {
    ENTER();
    Event *event = find_handle(EVENT, handle);
    if (!event) return INVALID_HANDLE;
    close_handle(handle);
    free(event->marks);
    free(event);
    return SUCCESS;
}

static void add_mark(Event *event, Stream *stream) {
    event->marks = realloc(event->marks, (event->mark_count + 1) * sizeof(Mark));
    event->marks[event->mark_count++] = end_of(stream);
}

EXPORT int cuEventRecord(Handle handle, Handle stream_handle) {
    ENTER_WITH(1, 0, stream_handle);
    Event *event = find_handle(EVENT, handle);
    Stream *stream = find_stream(stream_handle);
    if (!event || !stream || event->device != stream->device) return INVALID_HANDLE;
    TRY(check_usable(stream));
    event->mark_count = event->polls = 0;
    if ((event->capture = stream->capture)) return capture_status(stream->capture);
    enqueue(stream_handle, do_nothing, NULL);
    add_mark(event, stream);
    return SUCCESS;
}

EXPORT int cuCtxRecordEvent(Handle context, Handle handle) {
    ENTER();
    Event *event = find_handle(EVENT, handle);
    if (!event || event->device != context_device(context)) return INVALID_HANDLE;
    TRY(check_context_wide_call(event->device));
    event->capture = NULL;
    event->mark_count = event->polls = 0;
    for (Stream *stream = newest; stream; stream = stream->older)
        if (stream->device == event->device && !is_reached(end_of(stream))) add_mark(event, stream);
    return SUCCESS;
}

static void complete(Event *event) {
    for (size_t i = 0; i < event->mark_count; i++) run_to(event->marks[i]);
}

EXPORT int cuEventSynchronize(Handle handle) {
    ENTER();
    Event *event = find_handle(EVENT, handle);
    TRY(check_event(event));
    complete(event);
    return fault_status();
}

EXPORT int cuEventQuery(Handle handle) {
    ENTER();
    Event *event = find_handle(EVENT, handle);
    TRY(check_event(event));
    if (++event->polls == POLLS_BEFORE_PROGRESS) complete(event);
    for (size_t i = 0; i < event->mark_count; i++)
        if (!is_reached(event->marks[i])) return NOT_READY;
    return fault_status();
}

EXPORT void sim_finish_all(void) {
    take_lock();
    for (Stream *stream = newest; stream; stream = stream->older) run_to(end_of(stream));
    end_call(NULL);
}
