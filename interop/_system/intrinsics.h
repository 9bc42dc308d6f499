/* Declares x86-64's intrinsics, whatever the compiler's flags. Each of our functions names the extensions it uses. */
#include <immintrin.h>

/* Before version 19, clang-cl leaves out those that no flag turns on. The order matters. */
#if defined(__clang__) && defined(_MSC_VER) && __clang_major__ < 19
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512bf16intrin.h>
#endif
