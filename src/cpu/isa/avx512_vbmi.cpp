#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kVbmiInt8 = vector_family<Int8Dot>("avx512_vbmi_int8");

}  // namespace cubemm::cpu
