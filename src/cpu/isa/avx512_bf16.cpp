#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kAvx512Bf16 = vector_family<Bf16Dot>("avx512_bf16");
// The same kernels as avx512_vbmi has, but these can store their sums as bf16.
extern constinit const Family kVbmiInt8ToBf16 = vector_family<Int8Dot>("avx512_vbmi_int8");
extern constinit const Family kAvx512ScaledBf16 =
    vector_family<ScaledBf16Dot>("avx512_scaled_bf16");

}  // namespace cubemm::cpu
