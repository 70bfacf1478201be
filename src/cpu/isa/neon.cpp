#include "cpu/kernels/make_kernel.hpp"
#include "cpu/kernels/row_kernels.hpp"

namespace cubemm::cpu {

extern constinit const RowKernels kNeonRows = row_kernels();
extern constinit const Kernel kNeonFp32 = make_kernel<Fp32Dot>("neon_fp32");
extern constinit const Kernel kNeonDenseInt8 = make_kernel<Int16Dot>("neon_int16");

}  // namespace cubemm::cpu
