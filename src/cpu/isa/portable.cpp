#include "cpu/simd/family.hpp"
#include "cpu/simd/row_kernels.hpp"

namespace cubemm::cpu {

constinit const RowKernels kPortableRows = row_kernels();
constinit const Family kPortableFp32 = vector_family<Fp32Dot>("portable_fp32");

}  // namespace cubemm::cpu
