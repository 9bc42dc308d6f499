/* Several callers share the pool while it is resized. The tasks use plain memory, so that ThreadSanitizer sees any
 * missing ordering, and each must run exactly once. Prints how many tasks ran on a thread other than their caller's. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "pool.h"

enum { CALLERS = 3, JOBS = 1500, MOST_TASKS = 24, MOST_THREADS = 6, PAST_SPINNING_MICROSECONDS = 1000 };

/* The context of one job's tasks. */
typedef struct {
    int number;       /* counts one caller's jobs, from 1 */
    int *results;     /* one for each task */
    pthread_t caller; /* the thread that runs the job */
} Job;

static atomic_int callers_left = CALLERS, helped;

/* Touches both ends of its scratch, and adds to its own result, so that running twice shows. */
static void task(const void *context, int64_t index, char *scratch) {
    const Job *job = context;
    scratch[0] = scratch[SCRATCH_BYTES - 1] = (char)index;
    if (job->number % 50 == 1) usleep(20); /* lets the workers in, even on one core */
    job->results[index] += job->number + scratch[0];
    /* Relaxed, so that counting adds no ordering of its own. */
    if (!pthread_equal(pthread_self(), job->caller)) atomic_fetch_add_explicit(&helped, 1, memory_order_relaxed);
}

/* The main function of a caller. It runs jobs of many sizes, and now and then lets the workers fall asleep. */
static void *call(void *unused) {
    for (int number = 1; number <= JOBS; number++) {
        int results[MOST_TASKS] = {0};
        const int count = number * 7 % (MOST_TASKS + 1);
        const Job job = {number, results, pthread_self()};
        if (!interop_pool_run(task, &job, count)) abort();
        for (int index = 0; index < MOST_TASKS; index++)
            if (results[index] != (index < count ? number + index : 0)) {
                fprintf(stderr, "task %d of %d in job %d left %d\n", index, count, number, results[index]);
                exit(1);
            }
        if (number % 100 == 0) usleep(PAST_SPINNING_MICROSECONDS);
    }
    atomic_fetch_sub(&callers_left, 1);
    return unused;
}

int main(void) {
    pthread_t callers[CALLERS];
    if (!interop_pool_start()) abort();
    interop_pool_resize(MOST_THREADS);
    for (int k = 0; k < CALLERS; k++)
        if (pthread_create(&callers[k], NULL, call, NULL)) abort();
    for (int round = 0; atomic_load(&callers_left) > 0; round++) {
        usleep(3 * PAST_SPINNING_MICROSECONDS);
        interop_pool_resize(1 + round * 5 % MOST_THREADS);
    }
    for (int k = 0; k < CALLERS; k++) pthread_join(callers[k], NULL);
    printf("%d\n", atomic_load(&helped));
    return 0;
}
