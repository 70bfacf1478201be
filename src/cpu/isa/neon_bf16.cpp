#include "cpu/kernels/make_kernel.hpp"

namespace cubemm::cpu {

extern constinit const Kernel kNeonBf16 = make_kernel<Bf16Dot>("neon_bf16");
extern constinit const Kernel kNeonScaledBf16 = make_kernel<ScaledBf16Dot>("neon_scaled_bf16");

}  // namespace cubemm::cpu
