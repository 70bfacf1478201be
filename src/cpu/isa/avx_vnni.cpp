#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kAvxVnniDenseInt8 = vector_family<QuadDot>("avx_vnni_dense_int8");
extern constinit const Family kAvxVnniInt8 = vector_family<Int8Dot>("avx_vnni_int8");

}  // namespace cubemm::cpu
