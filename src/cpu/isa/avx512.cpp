#include "cpu/simd/family.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

extern constinit const RowKernels kAvx512Rows = row_kernels();
extern constinit const Family kAvx512Fp32 = vector_family<Fp32Dot>("avx512_fp32");
extern constinit const Family kAvx512DenseInt8 = vector_family<Int16Dot>("avx512_int16");
extern constinit const Family kAvx512Int8 = vector_family<Int8Dot>("avx512_int8");
extern constinit const Family kAvx512ScaledInt16 =
    vector_family<ScaledInt16Dot>("avx512_scaled_int16");

}  // namespace cubemm::cpu
