#include "cpu/simd/family.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

extern constinit const RowKernels kAvx2Rows = row_kernels();
extern constinit const Family kAvx2Fp32 = vector_family<Fp32Dot>("avx2_fp32");
extern constinit const Family kAvx2DenseInt8 = vector_family<Int16Dot>("avx2_int16");
extern constinit const Family kAvx2Int8 = vector_family<Int8Dot>("avx2_int8");
extern constinit const Family kAvx2ScaledInt16 = vector_family<ScaledInt16Dot>("avx2_scaled_int16");

}  // namespace cubemm::cpu
