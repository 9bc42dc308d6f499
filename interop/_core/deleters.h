/* A consumer may call a deleter on any thread, with or without the GIL, and during or after the interpreter's exit.
 * A thread that asks for the GIL while Python shuts down is killed or hung, so from then on owners are leaked. */
#include <Python.h>
#include <sched.h>
#include <stdatomic.h>

static atomic_bool exiting;
static atomic_int deleters_running;

static void release_owner(void *owner) {
    atomic_fetch_add(&deleters_running, 1);
    if (!atomic_load(&exiting)) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)owner);
        PyGILState_Release(state);
    }
    atomic_fetch_sub(&deleters_running, 1);
}

/* Call without the GIL, so that the deleters already waiting for it can finish. */
static void stop_releasing(void) {
    atomic_store(&exiting, 1);
    while (atomic_load(&deleters_running) > 0) sched_yield();
}

static void forget_other_threads(void) { atomic_store(&deleters_running, 0); }
