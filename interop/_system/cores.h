/* Waking a thread on another core. Linux tends to wake it on the waker's own, even beside an idle one, and to do the
 * same on every later wake. */
#ifndef INTEROP_CORES_H
#define INTEROP_CORES_H

#include <stdbool.h>

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>

typedef struct {
    pthread_t thread;
    cpu_set_t own_cores;
    bool is_barred;
} Sleeper;

static inline void become_sleeper(Sleeper *sleeper) { sleeper->thread = pthread_self(); }

/* Does nothing where the system refuses, or where the sleeper has no other core. */
static inline void bar_from_this_core(Sleeper *sleeper) {
    if (sleeper->is_barred || pthread_getaffinity_np(sleeper->thread, sizeof(cpu_set_t), &sleeper->own_cores)) return;
    cpu_set_t others = sleeper->own_cores;
    CPU_CLR((size_t)sched_getcpu(), &others);
    sleeper->is_barred = CPU_COUNT(&others) && !pthread_setaffinity_np(sleeper->thread, sizeof others, &others);
}

static inline void lift_bar(Sleeper *sleeper) {
    if (sleeper->is_barred) pthread_setaffinity_np(sleeper->thread, sizeof(cpu_set_t), &sleeper->own_cores);
    sleeper->is_barred = false;
}
#else
typedef bool Sleeper;
#define become_sleeper(sleeper) ((void)(sleeper))
#define bar_from_this_core(sleeper) ((void)(sleeper))
#define lift_bar(sleeper) ((void)(sleeper))
#endif

#endif
