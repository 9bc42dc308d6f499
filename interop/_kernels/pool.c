/* The thread pool of pool.h.
 *
 * The caller of a job gives each thread an equal range of its tasks, invites the workers, and starts on its own range.
 * A thread that runs out of tasks steals from the others. Between jobs a worker spins briefly, and then sleeps. */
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

/* The states of a Worker. It reads the job only while it is WORKING, which keeps the job from ending. */
enum {
    NO_THREAD, /* its thread has not been started, or has ended */
    IDLE,      /* It waits for a job. */
    INVITED,   /* set by the caller, which takes it back to IDLE if the worker has not come by the end of the job */
    WORKING,   /* set by the worker, when it accepts */
};

/* One thread's part of the pool. Each has a cache line to wait on and its own range of the tasks, so threads contend
 * only when they steal, and a repeated job finds its data in the same core's cache. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_int state;
    atomic_bool asleep;        /* It no longer spins, so it must be woken to see a change. */
    atomic_int_least64_t next; /* the first task of its range that no thread has taken */
    int64_t end;               /* the end of that range */
    Lock sleep_lock;           /* guards going to sleep and being woken */
    Condition wake;                /* the condition variable that it sleeps on */
    ThreadId thread;           /* set by the thread itself, before it first sleeps */
    char *scratch;             /* handed to a new thread, which frees it when it ends */
} Worker;

/* The job that is running, of which there is one at a time, and the pool's own state. */
static struct {
    _Alignas(CACHE_LINE) Task task;
    const void *context;                   /* the argument of `task` */
    int threads_in_job;                    /* with the caller */
    _Alignas(CACHE_LINE) atomic_bool busy; /* some caller has the workers */
    _Alignas(CACHE_LINE) atomic_int size;  /* the most threads that a job may use */
} pool = {.size = 1};

static Worker workers[MAX_THREADS]; /* the first stands for the caller, and has no thread of its own */
static ThreadSlot scratch_slot;     /* each caller's scratch */
static CoreSet worker_cores;        /* where new threads run; if empty, where the thread that starts them does */

/* Returns the calling thread's scratch, which is allocated on first use, or NULL if there is no memory. */
static char *thread_scratch(void) {
    char *scratch = get_slot(scratch_slot);
    if (scratch) return scratch;
    scratch = allocate_aligned(CACHE_LINE, SCRATCH_BYTES);
    if (scratch && !set_slot(scratch_slot, scratch)) {
        free_aligned(scratch);
        return NULL;
    }
    return scratch;
}

/* Pauses for one round of a spin loop. Yielding now and then lets the awaited thread run when it shares this core. */
static void spin_once(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) yield_core();
    pause_briefly();
}

/* Wakes a worker if it is asleep. With `on_another_core`, it is kept off this core for the moment of the wake. Only one
 * thread at a time may ask for that, or the second would take the first one's change for the worker's own affinity. */
static void wake_worker(Worker *worker, bool on_another_core) {
    if (!atomic_load(&worker->asleep)) return;
    CoreExclusion exclusion = {0};
    take_lock(&worker->sleep_lock);
    /* Asked again under the lock, since its thread may have ended meanwhile. */
    if (on_another_core && atomic_load(&worker->asleep)) exclude_this_core(&exclusion, worker->thread);
    signal_condition(&worker->wake);
    drop_lock(&worker->sleep_lock);
    end_exclusion(&exclusion);
}

/* Runs tasks of the current job as thread number `own`: first its own range, and then what is left of the others'.
 * Before that it wakes its two children in a binary tree, which spreads those system calls over the threads. */
static void run_and_steal_tasks(int own, char *scratch) {
    const int count = pool.threads_in_job;
    for (int child = 2 * own + 1; child <= 2 * own + 2 && child < count; child++) wake_worker(&workers[child], true);
    for (int k = 0; k < count; k++) {
        Worker *owner = &workers[(own + k) % count];
        while (atomic_load(&owner->next) < owner->end) {
            const int64_t index = atomic_fetch_add(&owner->next, 1);
            if (index < owner->end) pool.task(pool.context, index, scratch);
        }
    }
}

/* Changes a worker's state to `to` if it is `from`, and says whether it did. */
static bool change_state(Worker *worker, int from, int to) {
    return atomic_load(&worker->state) == from && atomic_compare_exchange_strong(&worker->state, &from, to);
}

/* Says whether the pool has shrunk so far that this worker's thread should end. */
static bool is_surplus(const Worker *worker) { return worker - workers >= atomic_load(&pool.size); }

/* Spins until the worker is invited, and after SPIN_NANOSECONDS sleeps instead. It may return with no invitation. */
static void wait_for_invitation(Worker *worker) {
    const int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1;; spins++) {
        if (spins % SPINS_BETWEEN_YIELDS == 0 && nanoseconds() >= deadline) break;
        if (atomic_load(&worker->state) == INVITED) return;
        spin_once(spins);
    }
    take_lock(&worker->sleep_lock);
    atomic_store(&worker->asleep, true);
    if (atomic_load(&worker->state) == IDLE && !is_surplus(worker))
        wait_on_condition(&worker->wake, &worker->sleep_lock);
    atomic_store(&worker->asleep, false);
    drop_lock(&worker->sleep_lock);
}

/* The main function of a worker's thread. */
static ThreadResult worker_main(void *argument) {
    Worker *worker = argument;
    char *scratch = worker->scratch;
    worker->thread = this_thread_id();
    run_on_cores(&worker_cores);
    enter_default_float_mode();
    for (;;) {
        if (is_surplus(worker) && change_state(worker, IDLE, NO_THREAD)) break;
        if (change_state(worker, INVITED, WORKING)) {
            run_and_steal_tasks((int)(worker - workers), scratch);
            atomic_store(&worker->state, IDLE);
        }
        wait_for_invitation(worker);
    }
    free_aligned(scratch);
    return 0;
}

/* Starts a worker's thread. If the system refuses a thread, the job simply runs on fewer. */
static void start_worker(Worker *worker) {
    worker->scratch = allocate_aligned(CACHE_LINE, SCRATCH_BYTES);
    if (worker->scratch && start_thread(worker_main, worker)) return;
    free_aligned(worker->scratch);
    atomic_store(&worker->state, NO_THREAD);
}

/* Runs a job on the caller and `helpers` workers, and waits until none of those is at work. */
static void run_shared(Task task, const void *context, int64_t count, int helpers, char *scratch) {
    pool.task = task;
    pool.context = context;
    pool.threads_in_job = helpers + 1;
    for (int k = 0; k <= helpers; k++) { /* equal ranges */
        atomic_store_explicit(&workers[k].next, count * k / pool.threads_in_job, memory_order_relaxed);
        workers[k].end = count * (k + 1) / pool.threads_in_job;
    }
    for (int k = 1; k <= helpers; k++)
        if (atomic_exchange(&workers[k].state, INVITED) == NO_THREAD) start_worker(&workers[k]);
    run_and_steal_tasks(0, scratch);
    for (int k = 1; k <= helpers; k++) {
        if (change_state(&workers[k], INVITED, IDLE)) continue;
        for (unsigned spins = 1; atomic_load(&workers[k].state) == WORKING; spins++) spin_once(spins);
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
    for (int k = threads; k < MAX_THREADS; k++) wake_worker(&workers[k], false);
}

void interop_pool_add_core(int core) { add_core(&worker_cores, core); }

/* Puts the pool in its first state, with no workers. It also runs in a forked child, which inherits no threads, and may
 * have caught another thread's job or lock halfway. */
static void reset(void) {
    pool.busy = false;
    pool.size = 1;
    for (int k = 0; k < MAX_THREADS; k++) workers[k] = (Worker){.sleep_lock = NEW_LOCK, .wake = NEW_CONDITION};
}

bool interop_pool_start(void) {
    reset();
    return make_slot(&scratch_slot, free_aligned) && call_in_forked_children(reset);
}
