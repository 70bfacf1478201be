#include "cpu/kernels/make_kernel.hpp"
#include "cpu/kernels/row_routines.hpp"

namespace cubemm::cpu {

extern constinit const RowRoutines kAvx2Rows = row_routines();
extern constinit const Kernel kAvx2Fp32 = make_kernel<Fp32Dot>("avx2_fp32");
extern constinit const Kernel kAvx2DenseInt8 = make_kernel<Int16Dot>("avx2_int16");
extern constinit const Kernel kAvx2Int8 = make_kernel<Int8Dot>("avx2_int8");
extern constinit const Kernel kAvx2ScaledInt16 = make_kernel<ScaledInt16Dot>("avx2_scaled_int16");

}  // namespace cubemm::cpu
