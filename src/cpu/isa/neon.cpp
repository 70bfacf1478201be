#include "cpu/simd/family.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

extern constinit const RowKernels kNeonRows = row_kernels();
extern constinit const Family kNeonFp32 = vector_family<Fp32Dot>("neon_fp32");
extern constinit const Family kNeonDenseInt8 = vector_family<Int16Dot>("neon_int16");

}  // namespace cubemm::cpu
