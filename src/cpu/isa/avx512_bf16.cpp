#include "cpu/kernels/make_kernel.hpp"

namespace cubemm::cpu {

extern constinit const Kernel kAvx512Bf16 = make_kernel<Bf16Dot>("avx512_bf16");
// The same kernels as avx512_vbmi has, but these can store their sums as bf16.
extern constinit const Kernel kVbmiInt8ToBf16 = make_kernel<Int8Dot>("avx512_vbmi_int8");
extern constinit const Kernel kAvx512ScaledBf16 = make_kernel<ScaledBf16Dot>("avx512_scaled_bf16");

}  // namespace cubemm::cpu
