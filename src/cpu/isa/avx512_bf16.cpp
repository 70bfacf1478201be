#include "cpu/simd/family.hpp"

namespace cubemm::cpu {

extern constinit const Family kAvx512Bf16 = vector_family<Bf16Dot>("avx512_bf16");
extern constinit const Family kVbmiInt8 = vector_family<Int8Dot>("avx512_vbmi_int8");

}  // namespace cubemm::cpu
