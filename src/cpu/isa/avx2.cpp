#include "cpu/simd/int8_dot.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

constinit const RowKernels kAvx2Rows = row_kernels();
constinit const Family kAvx2Fp32 = vector_family<Fp32Dot>("avx2_fp32");
constinit const Family kAvx2Int8 = vector_family<Int8Dot>("avx2_int8");

}  // namespace cubemm::cpu
