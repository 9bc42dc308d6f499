"""`pack`, and the way of a packed batch between processes.

A large batch goes through `multiprocessing` as a handle to a segment of shared memory. These are the reasons for that
design, beside those that each module gives:

- A segment is a file from `memfd_create`, so it has no name to leave behind, and the size of /dev/shm does not limit
  it.
- The receiver opens /proc/PID/fd/N, because passing the descriptor would take a thread and a socket.
- Each sending writes a random ticket to the segment. The ticket keeps the segment while the handle is under way, and
  stops a stale handle from finding another batch.
- Each mapping holds a shared `flock`, because a counter would stay raised when a process is killed.
- Every Packed maps its segment privately, the sender's too, so that no write reaches another process.
- Segments are used again, because copying to fresh pages takes several times as long as copying to used ones.
- Other systems send the bytes, because macOS and Windows would each need another way to learn that the last view has
  gone.
"""
