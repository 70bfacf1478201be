#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kNeonBf16 = vector_family<Bf16Dot>("neon_bf16");
extern constinit const Family kNeonScaledBf16 = vector_family<ScaledBf16Dot>("neon_scaled_bf16");

}  // namespace cubemm::cpu
