/* A consumer may call a deleter on any thread, with or without the GIL, and during or after the interpreter's exit.
 * A thread that asks for the GIL while Python shuts down is killed or hung, so from then on exports are leaked. */
#include <Python.h>
#include <stdatomic.h>

#include "threads.h"

static atomic_bool exiting;
static atomic_int deleters_running;

static void release_with_gil(void *block, void *owner) {
    atomic_fetch_add(&deleters_running, 1);
    if (!atomic_load(&exiting)) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)owner);
        PyMem_Free(block);
        PyGILState_Release(state);
    }
    atomic_fetch_sub(&deleters_running, 1);
}

typedef struct Waiting {
    struct Waiting *next;
    void *owner;
} Waiting;

static _Thread_local Waiting *waiting;
static _Thread_local int releasing;

/* Frees an export's block and releases its owner. An owner may hold another export, and so on for as long as
 * an array has been passed to and fro, so nested calls wait in a list instead of overflowing the stack. */
static void release_export(void *block, void *owner) {
    Waiting *entry = block;
    entry->next = waiting;
    entry->owner = owner;
    waiting = entry;
    if (releasing) return;
    releasing = 1;
    while ((entry = waiting)) {
        waiting = entry->next;
        release_with_gil(entry, entry->owner);
    }
    releasing = 0;
}

/* Call without the GIL, so that the deleters already waiting for it can finish. */
static void stop_releasing(void) {
    atomic_store(&exiting, 1);
    while (atomic_load(&deleters_running) > 0) yield_core();
}

static void forget_other_threads(void) { atomic_store(&deleters_running, 0); }
