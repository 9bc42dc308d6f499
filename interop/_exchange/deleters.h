/* Releases what we have exported through DLPack, when its consumer calls the deleter.
 *
 * A consumer may call a deleter on any thread, with or without the GIL, and during or after the interpreter's exit.
 * A thread that asks for the GIL while Python shuts down is killed or hung, so from then on exports are leaked. */
#include <Python.h>
#include <stdatomic.h>

#include "threads.h"

static atomic_bool exiting;         /* the interpreter has begun to exit */
static atomic_int deleters_running; /* how many threads are in release_with_gil */

/* Takes the GIL, frees `block` and drops a reference to `owner`. Does nothing once the interpreter is exiting. */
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

/* An export that is yet to be released. This overwrites the start of the export's own block, so it needs no memory. */
typedef struct Waiting {
    struct Waiting *next;
    void *owner;
} Waiting;

static _Thread_local Waiting *waiting; /* the head of this thread's list */
static _Thread_local int releasing;    /* this thread is already working through that list */

/* Frees an export's block and releases its owner. An owner may hold another export, and so on for as long as
 * an array has been passed to and fro, so nested calls wait in a list instead of overflowing the stack. */
static void release_export(void *block, void *owner) {
    Waiting *entry = block;
    entry->next = waiting;
    entry->owner = owner;
    waiting = entry;
    if (releasing) return;
    releasing = 1;
    while (waiting) {
        entry = waiting;
        waiting = entry->next;
        release_with_gil(entry, entry->owner);
    }
    releasing = 0;
}

/* Makes every later deleter do nothing, and waits for those that are running. Call it without the GIL, which they may
 * be waiting for. */
static void stop_releasing(void) {
    atomic_store(&exiting, 1);
    while (atomic_load(&deleters_running) > 0) yield_core();
}

/* Resets the count of running deleters in a forked child, where their threads do not exist. */
static void forget_other_threads(void) { atomic_store(&deleters_running, 0); }
