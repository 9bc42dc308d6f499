// Stands before a generated kernel's source, and supplies in C what CUDA C++ has built in.
#include "kernel_runtime.h"

typedef struct __attribute__((aligned(8))) {
    unsigned x, y;
} uint2;

typedef struct __attribute__((aligned(16))) {
    unsigned x, y, z, w;
} uint4;

#define INLINE static inline
#define KERNEL static void
#define PARAMETER const
#define UNROLLED
#define ROLLED
#define GLOBAL(type, address) (*(type *)checked(address, sizeof(type)))
#define __shared__ static
#define __syncthreads() sim_machine.barrier(WHOLE_BLOCK)
#define blockIdx sim_machine.block
#define threadIdx sim_machine.thread

#define REINTERPRET(From, To, x) \
    (((union {                   \
         From from;              \
         To to;                  \
     }){x})                      \
         .to)
#define __uint_as_float(x) REINTERPRET(unsigned, float, x)
#define __float_as_uint(x) REINTERPRET(float, unsigned, x)
#define __longlong_as_double(x) REINTERPRET(long long, double, x)
#define __double_as_longlong(x) REINTERPRET(double, long long, x)
#define __umulhi(a, b) ((unsigned)((uint64_t)(a) * (b) >> 32))
#define make_uint2(...) ((uint2){__VA_ARGS__})
#define make_uint4(...) ((uint4){__VA_ARGS__})

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
    const uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned result = 0;
    for (int place = 0; place < 4; place++) result |= (bytes >> 8 * (choice >> 4 * place & 7) & 255) << 8 * place;
    return result;
}

// Declared here, as reading math.h would take longer than the rest of the build.
#define OF_BOTH(name, ...)            \
    float name##f(__VA_ARGS__ float); \
    double name(double __VA_OPT__(, double))
OF_BOTH(fabs);
OF_BOTH(rint);
OF_BOTH(trunc);
OF_BOTH(ceil);
OF_BOTH(floor);
OF_BOTH(sqrt);
OF_BOTH(copysign, float, );
OF_BOTH(fmod, float, );
float fmaf(float, float, float);

// A GPU skips a signalling NaN too.
#define fminf(a, b)                    \
    ({                                 \
        const float a_ = a, b_ = b;    \
        a_ != a_ || b_ < a_ ? b_ : a_; \
    })
#define fmaxf(a, b)                          \
    ({                                       \
        const float a__ = a, b__ = b;        \
        a__ != a__ || b__ > a__ ? b__ : a__; \
    })
#define fmax(a, b)                     \
    ({                                 \
        const double a_ = a, b_ = b;   \
        a_ != a_ || b_ > a_ ? b_ : a_; \
    })

#define OF_LANE_XOR(value, mask) ((long long)of_lane((long long)(value), (threadIdx.x ^ (mask)) % WARP_SIZE))

#define EXPORT_KERNEL                                                                                        \
    static void run_thread(void *const *at) {                                                                \
        run(*(KernelHeader *)at[0], *(Axes *)at[1], *(Picks *)at[2], *(Constants *)at[3], *(Numbers *)at[4], \
            *(SHAPE_ARGUMENTS *)at[5]);                                                                      \
    }                                                                                                        \
    const Kernel sim_kernels[2] = {{"run", run_thread,                                                       \
                                    {sizeof(KernelHeader), sizeof(Axes), sizeof(Picks), sizeof(Constants),   \
                                     sizeof(Numbers), sizeof(SHAPE_ARGUMENTS)}}};
