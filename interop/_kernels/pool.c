#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "float_mode.h"

enum {
    CACHE_LINE = 64,
    /* Waking a sleeping thread takes about as long as casting a million elements, so a worker first waits awake. */
    SPIN_NANOSECONDS = 200 * 1000,
    SPINS_BETWEEN_YIELDS = 64,
};

/* Each thread starts on its own share of the tasks, so that a repeated job finds its data in that core's cache. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_int_least64_t next;
    int64_t end;
} Share;

/* One job at a time. A thread reads the job only after it has claimed a task, which keeps the job from ending. */
static struct {
    _Alignas(CACHE_LINE) atomic_int_least64_t unclaimed;
    Task task;
    const void *context;
    int share_count;
    _Alignas(CACHE_LINE) atomic_int_least64_t unfinished;
    _Alignas(CACHE_LINE) atomic_bool busy;
    atomic_int size, workers, sleepers;
    pthread_mutex_t sleep_lock;
    pthread_cond_t wake;
} pool = {.size = 1, .sleep_lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static Share shares[MAX_THREADS];
static pthread_key_t scratch_key;

static char *thread_scratch(void) {
    char *scratch = pthread_getspecific(scratch_key);
    if (!scratch && (scratch = aligned_alloc(CACHE_LINE, SCRATCH_BYTES)) && pthread_setspecific(scratch_key, scratch)) {
        free(scratch);
        return NULL;
    }
    return scratch;
}

/* Yielding now and then lets the awaited thread run when it shares this core. */
static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A claim guarantees that some share still has a task. */
static int64_t take_task(int home) {
    for (int share = home % pool.share_count;; share = (share + 1) % pool.share_count) {
        if (atomic_load(&shares[share].next) >= shares[share].end) continue;
        const int64_t index = atomic_fetch_add(&shares[share].next, 1);
        if (index < shares[share].end) return index;
    }
}

static void run_claimed_tasks(int home, char *scratch) {
    int64_t left = atomic_load(&pool.unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
        pool.task(pool.context, take_task(home), scratch);
        atomic_fetch_sub(&pool.unfinished, 1);
        left = atomic_load(&pool.unclaimed);
    }
}

static bool has_surplus(void) { return atomic_load(&pool.workers) >= atomic_load(&pool.size); }

static bool retire_if_surplus(void) {
    int workers = atomic_load(&pool.workers);
    while (workers >= atomic_load(&pool.size))
        if (atomic_compare_exchange_weak(&pool.workers, &workers, workers - 1)) return true;
    return false;
}

static void wait_for_work(void) {
    const int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; spins % SPINS_BETWEEN_YIELDS || nanoseconds() < deadline; spins++) {
        if (atomic_load(&pool.unclaimed) > 0) return;
        relax(spins);
    }
    pthread_mutex_lock(&pool.sleep_lock);
    atomic_fetch_add(&pool.sleepers, 1);
    if (atomic_load(&pool.unclaimed) == 0 && !has_surplus()) pthread_cond_wait(&pool.wake, &pool.sleep_lock);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.sleep_lock);
}

static void *work(void *scratch) {
    const int home = *(int *)scratch;
    enter_default_float_mode();
    while (!retire_if_surplus()) {
        run_claimed_tasks(home, scratch);
        wait_for_work();
    }
    free(scratch);
    return NULL;
}

/* If the system refuses a thread, the job simply runs on fewer. */
static void hire(int wanted) {
    sigset_t all_signals, callers_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &callers_signals);
    while (atomic_load(&pool.workers) < wanted) {
        pthread_t thread;
        char *scratch = aligned_alloc(CACHE_LINE, SCRATCH_BYTES);
        const int home = atomic_fetch_add(&pool.workers, 1) + 1;
        if (scratch) *(int *)scratch = home;
        if (!scratch || pthread_create(&thread, NULL, work, scratch)) {
            atomic_fetch_sub(&pool.workers, 1);
            free(scratch);
            break;
        }
        pthread_detach(thread);
        if (atomic_load(&pool.size) <= wanted) break;
    }
    pthread_sigmask(SIG_SETMASK, &callers_signals, NULL);
}

static void wake(int count) {
    pthread_mutex_lock(&pool.sleep_lock);
    while (count-- > 0) pthread_cond_signal(&pool.wake);
    pthread_mutex_unlock(&pool.sleep_lock);
}

static void run_shared(Task task, const void *context, int64_t count, int helpers, char *scratch) {
    pool.task = task;
    pool.context = context;
    pool.share_count = helpers + 1;
    for (int share = 0; share <= helpers; share++) {
        atomic_store_explicit(&shares[share].next, count * share / pool.share_count, memory_order_relaxed);
        shares[share].end = count * (share + 1) / pool.share_count;
    }
    atomic_store(&pool.unfinished, count);
    atomic_store(&pool.unclaimed, count);
    if (atomic_load(&pool.workers) < helpers) hire(helpers);
    const int awake = atomic_load(&pool.workers) - atomic_load(&pool.sleepers);
    if (awake < helpers) wake(helpers - awake);
    run_claimed_tasks(0, scratch);
    for (unsigned spins = 1; atomic_load(&pool.unfinished) > 0; spins++) relax(spins);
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
    if (has_surplus()) wake(atomic_load(&pool.workers));
}

/* The child has no workers, and another thread's job or lock may have been caught halfway. */
static void reset_in_child(void) {
    pool.unclaimed = pool.unfinished = 0;
    pool.workers = pool.sleepers = 0;
    pool.busy = false;
    pool.size = 1;
    pool.sleep_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool.wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

bool interop_pool_start(void) {
    return pthread_key_create(&scratch_key, free) == 0 && pthread_atfork(NULL, NULL, reset_in_child) == 0;
}
