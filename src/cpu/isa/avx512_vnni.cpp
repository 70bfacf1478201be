#include "cpu/simd/int8_dot.hpp"

namespace cubemm::cpu {

constinit const Family kVnniInt8 = vector_family<Int8Dot>("avx512_vnni_int8");

}  // namespace cubemm::cpu
