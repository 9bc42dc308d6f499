/* A small, lazy, private thread pool. OpenMP would hang after fork and clash with torch's copy. */
#ifndef INTEROP_POOL_H
#define INTEROP_POOL_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_THREADS = 1024, SCRATCH_BYTES = 3 * 1024 * 1024 };

/* Runs task number `index` of a job. `scratch` is SCRATCH_BYTES of this thread's own memory, 64-byte aligned. Tasks run
 * in the default float mode. */
typedef void (*Task)(const void *context, int64_t index, char *scratch);

/* Sets the pool up, without starting a thread. Call once, before anything else here. Returns false if the system
 * refused. */
bool interop_pool_start(void);

/* Runs task(0) to task(count - 1) and waits for them. The caller works too, and alone if the pool is busy.
 * Returns false, with nothing run, if there is no memory for the caller's scratch. */
bool interop_pool_run(Task task, const void *context, int64_t count);

/* Get and set the most threads that a job uses. The caller counts as one. A forked child starts with 1. */
int interop_pool_size(void);
void interop_pool_resize(int threads);

/* Adds a core to those that workers run on. With none, a worker inherits the affinity of the thread that starts it.
 * Call this before the first job. */
void interop_pool_add_core(int core);

/* Increments a shared counter, and returns its old value. It is for tasks that share out work among themselves. */
#define take_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)

#endif
