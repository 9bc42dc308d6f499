/* Threads, locks, clocks and fork, with one interface for Windows and for POSIX systems.
 *
 * A Lock is a mutex, and a Condition is a condition variable. A ThreadSlot is a key under which each thread keeps a
 * pointer of its own. A ThreadResult is what a thread's function returns.
 *
 * take_lock, drop_lock: Lock and unlock a mutex.
 * wait_on_condition: Releases the lock, waits until the condition variable is signalled, and takes the lock again.
 * signal_condition: Signals a condition variable, which wakes one waiting thread.
 * yield_core: Lets another thread run on this core.
 * make_slot: Makes a key. When a thread exits, `at_thread_exit` is called with its pointer.
 * get_slot, set_slot: Read and write the calling thread's pointer.
 * nanoseconds: Returns the time on a monotonic clock.
 * start_thread: Starts a detached thread that runs `work(argument)`.
 * call_in_forked_children: Has `function` called in the child after each fork. Windows has no fork.
 *
 * Each function that returns a bool returns whether it has succeeded. */
#ifndef INTEROP_THREADS_H
#define INTEROP_THREADS_H

#include <stdbool.h>
#include <stdint.h>

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#define NOMINMAX
#include <windows.h>

typedef SRWLOCK Lock;
typedef CONDITION_VARIABLE Condition;
typedef DWORD ThreadSlot, ThreadResult;
#define NEW_LOCK SRWLOCK_INIT
#define NEW_CONDITION CONDITION_VARIABLE_INIT

static inline void take_lock(Lock *lock) { AcquireSRWLockExclusive(lock); }
static inline void drop_lock(Lock *lock) { ReleaseSRWLockExclusive(lock); }
static inline void wait_on_condition(Condition *condition, Lock *lock) {
    SleepConditionVariableSRW(condition, lock, INFINITE, 0);
}
static inline void signal_condition(Condition *condition) { WakeConditionVariable(condition); }
static inline void yield_core(void) { SwitchToThread(); }

static inline bool make_slot(ThreadSlot *slot, void (*at_thread_exit)(void *)) {
    *slot = FlsAlloc(at_thread_exit);
    return *slot != FLS_OUT_OF_INDEXES;
}

static inline void *get_slot(ThreadSlot slot) { return FlsGetValue(slot); }
static inline bool set_slot(ThreadSlot slot, void *value) { return FlsSetValue(slot, value); }

static inline int64_t nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)rate.QuadPart);
}

static inline bool start_thread(ThreadResult (*work)(void *), void *argument) {
    const HANDLE thread = CreateThread(NULL, 0, work, argument, 0, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

static inline bool call_in_forked_children(void (*function)(void)) { return function != NULL; }
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;
typedef pthread_key_t ThreadSlot;
typedef void *ThreadResult;
#define NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER

static inline void take_lock(Lock *lock) { pthread_mutex_lock(lock); }
static inline void drop_lock(Lock *lock) { pthread_mutex_unlock(lock); }
static inline void wait_on_condition(Condition *condition, Lock *lock) { pthread_cond_wait(condition, lock); }
static inline void signal_condition(Condition *condition) { pthread_cond_signal(condition); }
static inline void yield_core(void) { sched_yield(); }

static inline bool make_slot(ThreadSlot *slot, void (*at_thread_exit)(void *)) {
    return pthread_key_create(slot, at_thread_exit) == 0;
}

static inline void *get_slot(ThreadSlot slot) { return pthread_getspecific(slot); }
static inline bool set_slot(ThreadSlot slot, void *value) { return pthread_setspecific(slot, value) == 0; }

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* The new thread takes no signals, which are Python's to handle. */
static inline bool start_thread(ThreadResult (*work)(void *), void *argument) {
    sigset_t all_signals, callers_signals;
    pthread_t thread;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &callers_signals);
    const bool started = pthread_create(&thread, NULL, work, argument) == 0;
    if (started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &callers_signals, NULL);
    return started;
}

static inline bool call_in_forked_children(void (*function)(void)) { return pthread_atfork(NULL, NULL, function) == 0; }
#endif

#endif
