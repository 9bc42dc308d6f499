#define _GNU_SOURCE
#include "pool.h"

#include <stdatomic.h>

#include "cores.h"
#include "float_mode.h"
#include "pages.h"
#include "processor.h"
#include "threads.h"

enum {
    CACHE_LINE = 64,
    /* Waking a sleeping thread takes about as long as casting a million elements, so a worker first waits awake. */
    SPIN_NANOSECONDS = 200 * 1000,
    SPINS_BETWEEN_YIELDS = 64,
};

/* The caller moves a seat to INVITED, and back to IDLE if its worker has not come by the end of the job. The worker
 * reads the job only while it is WORKING, which keeps the job from ending. */
enum { VACANT, IDLE, INVITED, WORKING };

/* Each thread has a cache line to wait on and its own share of the tasks, so threads contend only when they steal, and
 * a repeated job finds its data in the same core's cache. Seat 0 is the caller's. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_int state;
    atomic_bool asleep;
    atomic_int_least64_t next;
    int64_t end;
    Lock sleep_lock;
    Alarm wake;
    Sleeper sleeper;
    char *scratch; /* handed to a new worker */
} Seat;

/* One job at a time. */
static struct {
    _Alignas(CACHE_LINE) Task task;
    const void *context;
    int seats_in_use;
    _Alignas(CACHE_LINE) atomic_bool busy;
    _Alignas(CACHE_LINE) atomic_int size;
} pool = {.size = 1};

static Seat seats[MAX_THREADS];
static ThreadSlot scratch_slot;

static char *thread_scratch(void) {
    char *scratch = get_slot(scratch_slot);
    if (!scratch && (scratch = allocate_aligned(CACHE_LINE, SCRATCH_BYTES)) && !set_slot(scratch_slot, scratch)) {
        free_aligned(scratch);
        return NULL;
    }
    return scratch;
}

/* Yielding now and then lets the awaited thread run when it shares this core. */
static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) yield_core();
    pause_briefly();
}

static void rouse(Seat *seat) {
    if (!atomic_load(&seat->asleep)) return;
    take_lock(&seat->sleep_lock);
    if (atomic_load(&seat->asleep)) bar_from_this_core(&seat->sleeper); /* its thread may have ended meanwhile */
    ring(&seat->wake);
    drop_lock(&seat->sleep_lock);
}

/* Each thread wakes two others, since a wake is a system call. Then it runs its own share, and what is left of the
 * rest. */
static void take_part(int home, char *scratch) {
    const int count = pool.seats_in_use;
    for (int child = 2 * home + 1; child <= 2 * home + 2 && child < count; child++) rouse(&seats[child]);
    for (int k = 0; k < count; k++) {
        Seat *share = &seats[(home + k) % count];
        while (atomic_load(&share->next) < share->end) {
            const int64_t index = atomic_fetch_add(&share->next, 1);
            if (index < share->end) pool.task(pool.context, index, scratch);
        }
    }
}

static bool change_state(Seat *seat, int from, int to) {
    return atomic_load(&seat->state) == from && atomic_compare_exchange_strong(&seat->state, &from, to);
}

static bool is_surplus(const Seat *seat) { return seat - seats >= atomic_load(&pool.size); }

static void wait_for_invitation(Seat *seat) {
    const int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; spins % SPINS_BETWEEN_YIELDS || nanoseconds() < deadline; spins++) {
        if (atomic_load(&seat->state) == INVITED) return;
        relax(spins);
    }
    take_lock(&seat->sleep_lock);
    become_sleeper(&seat->sleeper);
    atomic_store(&seat->asleep, true);
    if (atomic_load(&seat->state) == IDLE && !is_surplus(seat)) sleep_until(&seat->wake, &seat->sleep_lock);
    atomic_store(&seat->asleep, false);
    lift_bar(&seat->sleeper);
    drop_lock(&seat->sleep_lock);
}

static ThreadResult work(void *own_seat) {
    Seat *seat = own_seat;
    char *scratch = seat->scratch;
    enter_default_float_mode();
    while (!(is_surplus(seat) && change_state(seat, IDLE, VACANT))) {
        if (change_state(seat, INVITED, WORKING)) {
            take_part((int)(seat - seats), scratch);
            atomic_store(&seat->state, IDLE);
        }
        wait_for_invitation(seat);
    }
    free_aligned(scratch);
    return 0;
}

/* If the system refuses a thread, the job simply runs on fewer. */
static void hire(Seat *seat) {
    seat->scratch = allocate_aligned(CACHE_LINE, SCRATCH_BYTES);
    if (seat->scratch && start_thread(work, seat)) return;
    free_aligned(seat->scratch);
    atomic_store(&seat->state, VACANT);
}

static void run_shared(Task task, const void *context, int64_t count, int helpers, char *scratch) {
    pool.task = task;
    pool.context = context;
    pool.seats_in_use = helpers + 1;
    for (int k = 0; k <= helpers; k++) {
        atomic_store_explicit(&seats[k].next, count * k / pool.seats_in_use, memory_order_relaxed);
        seats[k].end = count * (k + 1) / pool.seats_in_use;
    }
    for (int k = 1; k <= helpers; k++)
        if (atomic_exchange(&seats[k].state, INVITED) == VACANT) hire(&seats[k]);
    take_part(0, scratch);
    for (int k = 1; k <= helpers; k++) {
        if (change_state(&seats[k], INVITED, IDLE)) continue;
        for (unsigned spins = 1; atomic_load(&seats[k].state) == WORKING; spins++) relax(spins);
    }
}

bool interop_pool_run(Task task, const void *context, int64_t count) {
    char *scratch = thread_scratch();
    if (!scratch) return false;
    const FloatMode callers_mode = enter_default_float_mode();
    const int size = atomic_load(&pool.size), helpers = (int)(count < size ? count : size) - 1;
    if (helpers > 0 && !atomic_exchange(&pool.busy, true)) {
        run_shared(task, context, count, helpers, scratch);
        atomic_store(&pool.busy, false);
    } else {
        for (int64_t index = 0; index < count; index++) task(context, index, scratch);
    }
    restore_float_mode(callers_mode);
    return true;
}

int interop_pool_size(void) { return atomic_load(&pool.size); }

void interop_pool_resize(int threads) {
    atomic_store(&pool.size, threads);
    for (int k = threads; k < MAX_THREADS; k++) rouse(&seats[k]);
}

/* Also in a child, which has no workers, and may have caught another thread's job or lock halfway. */
static void reset(void) {
    pool.busy = false;
    pool.size = 1;
    for (int k = 0; k < MAX_THREADS; k++) seats[k] = (Seat){.sleep_lock = NEW_LOCK, .wake = NEW_ALARM};
}

bool interop_pool_start(void) {
    reset();
    return make_slot(&scratch_slot, free_aligned) && call_in_forked_children(reset);
}
