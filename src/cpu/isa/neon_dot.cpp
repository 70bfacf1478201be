#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kNeonDotDenseInt8 = vector_family<QuadDot>("neon_dot_dense_int8");
extern constinit const Family kNeonDotInt8 = vector_family<Int8Dot>("neon_dot_int8");

}  // namespace cubemm::cpu
