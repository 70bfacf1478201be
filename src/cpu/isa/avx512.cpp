#include "cpu/simd/int8_dot.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

constinit const RowKernels kAvx512Rows = row_kernels();
constinit const Family kAvx512Fp32 = vector_family<Fp32Dot>("avx512_fp32");
constinit const Family kAvx512Int8 = vector_family<Int8Dot>("avx512_int8");

}  // namespace cubemm::cpu
