/* Sets the CPU affinity of the pool's workers, on Linux. Elsewhere these functions do nothing. */
#ifndef INTEROP_CORES_H
#define INTEROP_CORES_H

#include <stdbool.h>

#if defined(__linux__)
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef cpu_set_t CoreSet; /* empty when it is all zeros */
typedef pid_t ThreadId;

static inline ThreadId this_thread_id(void) { return (ThreadId)syscall(SYS_gettid); }

static inline void add_core(CoreSet *cores, int core) { CPU_SET((size_t)core, cores); }

/* Lets the calling thread run on just these cores. An empty set leaves it the ones that it inherited. */
static inline void run_on_cores(const CoreSet *cores) {
    if (CPU_COUNT(cores) > 0) sched_setaffinity(0, sizeof *cores, cores);
}

/* A brief change to a sleeping thread's affinity, which makes it wake on another core than the thread that wakes it.
 * Linux tends to wake it on the waker's own core, even beside an idle one, and to do the same on every later wake. */
typedef struct {
    ThreadId thread; /* 0 if nothing was changed */
    CoreSet before, during;
} CoreExclusion;

/* Removes the caller's core from a thread's affinity, unless the system refuses or the thread has no other core. */
static inline void exclude_this_core(CoreExclusion *exclusion, ThreadId thread) {
    if (sched_getaffinity(thread, sizeof(CoreSet), &exclusion->before) != 0) return;
    exclusion->during = exclusion->before;
    CPU_CLR((size_t)sched_getcpu(), &exclusion->during);
    if (CPU_COUNT(&exclusion->during) == 0 || CPU_EQUAL(&exclusion->during, &exclusion->before)) return;
    if (sched_setaffinity(thread, sizeof(CoreSet), &exclusion->during) == 0) exclusion->thread = thread;
}

/* Restores the thread's affinity, unless someone else has set it meanwhile. A wake chooses the thread's core at once,
 * so the waker can call this without waiting for the thread to run. */
static inline void end_exclusion(const CoreExclusion *exclusion) {
    CoreSet now;
    if (!exclusion->thread || sched_getaffinity(exclusion->thread, sizeof now, &now) != 0) return;
    if (CPU_EQUAL(&now, &exclusion->during)) sched_setaffinity(exclusion->thread, sizeof now, &exclusion->before);
}
#else
typedef bool CoreSet, ThreadId, CoreExclusion;
#define this_thread_id() false
#define add_core(cores, core) ((void)(cores), (void)(core))
#define run_on_cores(cores) ((void)(cores))
#define exclude_this_core(exclusion, thread) ((void)(exclusion), (void)(thread))
#define end_exclusion(exclusion) ((void)(exclusion))
#endif

#endif
