# The only module that starts threads. A Job is a set of independent tasks. The partition
# into tasks does not depend on the thread count, so neither do the results.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange

from simd cimport ceil_div, vd


cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define OPENMP_DATE _OPENMP
    #else
    #define OPENMP_DATE 0
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 0
    #define omp_set_num_threads(count)
    #endif
    #define fetch_and_increment(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    int OPENMP_DATE
    int omp_get_max_threads()
    int omp_get_num_procs()
    void omp_set_num_threads(int count)
    Py_ssize_t fetch_and_increment(Py_ssize_t* counter)

# A job runs in parallel if it takes at least MIN_PARALLEL_NS + MIN_NS_PER_THREAD * threads.
cdef double MIN_PARALLEL_NS = 250e3, MIN_NS_PER_THREAD = 10e3
cdef double SIGNAL_CHECK_INTERVAL_NS = 100e6
cdef int thread_limit = 1
cdef bint has_spinning_threads = False

openmp_date = OPENMP_DATE


def set_thread_limit(int count, bint idle_threads_spin=False):
    """Set the maximum thread count, and whether the OpenMP runtime's idle threads spin."""
    global thread_limit, has_spinning_threads
    thread_limit, has_spinning_threads = count, idle_threads_spin


def disable_nested_threads():
    """Limit the calling thread, a worker in a pool, to one OpenMP thread."""
    omp_set_num_threads(1)


cpdef int get_max_threads() noexcept:
    return min(thread_limit, omp_get_max_threads())


# Thread-local memory. Its sizes are counted in vectors.
ctypedef struct Scratch:
    vd* buffers  # for `forward` and `backward`
    vd* points  # packed points
    vd* work  # job-specific workspace
    Py_ssize_t panel  # index of the panel in `points`, or -1


@cython.no_gc
cdef class Job:
    cdef Py_ssize_t buffers_size, points_size, work_size
    cdef Scratch* scratch
    cdef int n_workers
    cdef Py_ssize_t n_tasks, tasks_per_worker

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        pass

    def __dealloc__(self):
        PyMem_Free(self.scratch)

    cdef int allocate(self, int n_threads) except -1:
        """Allocate one Scratch per thread, on separate pages to avoid false sharing by prefetch."""
        cdef size_t alignment = 64 if n_threads == 1 else 4096
        cdef size_t size = (self.buffers_size + self.points_size + self.work_size) * sizeof(vd)
        self.scratch = <Scratch*>PyMem_Malloc(n_threads * (sizeof(Scratch) + size + alignment))
        if self.scratch == NULL:
            raise MemoryError()
        self.n_workers = n_threads
        cdef size_t next_address = <size_t>(self.scratch + n_threads)
        cdef vd* buffers
        cdef int thread
        for thread in range(n_threads):
            buffers = <vd*>((next_address + alignment - 1) & ~(alignment - 1))
            next_address = <size_t>buffers + size
            self.scratch[thread] = Scratch(
                buffers=buffers, points=buffers + self.buffers_size,
                work=buffers + self.buffers_size + self.points_size, panel=-1,
            )
        return 0

    cdef int run(self, Py_ssize_t n_tasks, double cost) except -1:
        """Run all tasks, once per Job. `cost` is their estimated total time in nanoseconds."""
        if n_tasks == 0:
            return 0
        # Use one thread or all: libgomp terminates the threads that a smaller team omits.
        cdef int team_size = get_max_threads()
        if n_tasks == 1 or cost < MIN_PARALLEL_NS + MIN_NS_PER_THREAD * team_size:
            team_size = 1
        cdef int workers = min(team_size, n_tasks)
        # Idle libgomp threads spin and starve BLAS, unless they outnumber the CPUs.
        team_size += has_spinning_threads and 1 < team_size == omp_get_num_procs()
        self.allocate(workers)
        self.n_tasks, self.tasks_per_worker = n_tasks, ceil_div(n_tasks, workers)
        cdef Py_ssize_t batch_size = workers * <Py_ssize_t>max(
            1.0,
            min(<double>self.tasks_per_worker, n_tasks * SIGNAL_CHECK_INTERVAL_NS / (cost + 1)),
        )
        cdef Py_ssize_t batch_end = 0, worker, task_counter
        cdef Py_ssize_t* counter_pointer = &task_counter
        while batch_end < self.tasks_per_worker * workers:
            task_counter = batch_end
            batch_end = min(self.tasks_per_worker * workers, batch_end + batch_size)
            if workers == 1:
                with nogil:
                    self.run_worker(0, counter_pointer, batch_end)
            else:
                for worker in prange(workers, nogil=True, schedule="static", num_threads=team_size):
                    self.run_worker(worker, counter_pointer, batch_end)
            PyErr_CheckSignals()
        return 0

    cdef void run_worker(
        self, Py_ssize_t worker, Py_ssize_t* task_counter, Py_ssize_t batch_end
    ) noexcept nogil:
        """Claim and run tasks until the shared `task_counter` reaches `batch_end`."""
        cdef Py_ssize_t task, sequence_index = fetch_and_increment(task_counter)
        while sequence_index < batch_end:
            # Tasks that run at the same time come from distant parts of the job, so
            # that threads do not wait on each other's page faults.
            task = (
                sequence_index % self.n_workers * self.tasks_per_worker
                + sequence_index // self.n_workers
            )
            if task < self.n_tasks:
                self.run_task(task, &self.scratch[worker])
            sequence_index = fetch_and_increment(task_counter)
