#include "cpu/kernels/make_kernel.hpp"
#include "cpu/kernels/row_routines.hpp"

namespace cubemm::cpu {

extern constinit const RowRoutines kNeonRows = row_routines();
extern constinit const Kernel kNeonFp32 = make_kernel<Fp32Dot>("neon_fp32");
extern constinit const Kernel kNeonDenseInt8 = make_kernel<Int16Dot>("neon_int16");

}  // namespace cubemm::cpu
