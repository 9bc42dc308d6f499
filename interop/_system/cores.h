/* Makes a sleeping thread wake on another core than the thread that wakes it. Linux tends to wake it on the waker's own
 * core, even beside an idle one, and to do the same on every later wake. Elsewhere these functions do nothing. */
#ifndef INTEROP_CORES_H
#define INTEROP_CORES_H

#include <stdbool.h>

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>

/* The CPU affinity of a thread that sleeps. */
typedef struct {
    pthread_t thread;
    cpu_set_t own_cores; /* its affinity before it was narrowed */
    bool is_narrowed;    /* its affinity is narrowed now, and must be restored */
} Sleeper;

/* Records the calling thread as the one that is about to sleep. */
static inline void become_sleeper(Sleeper *sleeper) { sleeper->thread = pthread_self(); }

/* Removes the caller's core from the sleeping thread's affinity. Does nothing where the system refuses, or where that
 * thread has no other core. */
static inline void bar_from_this_core(Sleeper *sleeper) {
    if (sleeper->is_narrowed) return;
    if (pthread_getaffinity_np(sleeper->thread, sizeof(cpu_set_t), &sleeper->own_cores) != 0) return;
    cpu_set_t others = sleeper->own_cores;
    CPU_CLR((size_t)sched_getcpu(), &others);
    if (CPU_COUNT(&others) == 0) return;
    sleeper->is_narrowed = pthread_setaffinity_np(sleeper->thread, sizeof others, &others) == 0;
}

/* Restores the thread's affinity, once it has woken. */
static inline void lift_bar(Sleeper *sleeper) {
    if (sleeper->is_narrowed) pthread_setaffinity_np(sleeper->thread, sizeof(cpu_set_t), &sleeper->own_cores);
    sleeper->is_narrowed = false;
}
#else
typedef bool Sleeper;
#define become_sleeper(sleeper) ((void)(sleeper))
#define bar_from_this_core(sleeper) ((void)(sleeper))
#define lift_bar(sleeper) ((void)(sleeper))
#endif

#endif
