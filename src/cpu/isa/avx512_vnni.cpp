#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kVnniDenseInt8 = vector_family<QuadDot>("avx512_vnni_dense_int8");
extern constinit const Family kVnniInt8 = vector_family<Int8Dot>("avx512_vnni_int8");

}  // namespace cubemm::cpu
