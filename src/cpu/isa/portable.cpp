#include "cpu/simd/family.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

extern constinit const RowKernels kPortableRows = row_kernels();
extern constinit const Family kPortableFp32 = vector_family<Fp32Dot>("portable_fp32");
extern constinit const Family kPortableDenseInt8 = vector_family<Int16Dot>("portable_int16");

}  // namespace cubemm::cpu
