// The documents' spellings, as aliases only. docs/ascend.md walks through them.
#pragma once

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/block_mmad.hpp"
#include "cubemm/ascend/components/cube_launch.hpp"
#include "cubemm/ascend/components/instructions.hpp"
#include "cubemm/ascend/components/matmul_kernel.hpp"
#include "cubemm/ascend/components/tile_mmad.hpp"
#include "cubemm/schedule/basic_scheduler.hpp"
#include "cubemm/schedule/grouped_scheduler.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, misc-unused-using-decls, misc-unused-alias-decls)
#define __aicore__
#define __global__
#define __gm__
#define ASCEND_IS_AIV (::cubemm::block_context().is_vector_core)
#define ASCEND_IS_AIC (!ASCEND_IS_AIV)
#define ASCEND_IS_NOT_AIV ASCEND_IS_AIC

using GM_ADDR = cubemm::GmAddress;
using half = cubemm::Half;
using bfloat16_t = cubemm::BHalf;
using fp4x2_e2m1_t = cubemm::MxByte<cubemm::DType::kE2M1>;
using fp4x2_e1m2_t = cubemm::MxByte<cubemm::DType::kE1M2>;
using fp8_e4m3fn_t = cubemm::MxByte<cubemm::DType::kE4M3>;
using fp8_e5m2_t = cubemm::MxByte<cubemm::DType::kE5M2>;
using fp8_e8m0_t = cubemm::MxByte<cubemm::DType::kE8M0>;

inline constexpr cubemm::Pipe PIPE_MTE2 = cubemm::Pipe::kMte2;
inline constexpr cubemm::Pipe PIPE_MTE1 = cubemm::Pipe::kMte1;
inline constexpr cubemm::Pipe PIPE_M = cubemm::Pipe::kM;
inline constexpr cubemm::Pipe PIPE_FIX = cubemm::Pipe::kFix;
inline constexpr cubemm::cube::AllPipes PIPE_ALL;

namespace AscendC {
using cubemm::Coord, cubemm::Get, cubemm::MakeCoord, cubemm::MakeShape, cubemm::Shape;
using cubemm::GetBlockIdx, cubemm::GetBlockNum, cubemm::SetHF32Mode;
using cubemm::cube::HardEvent, cubemm::cube::PipeBarrier, cubemm::cube::SetFlag,
    cubemm::cube::WaitFlag;
using cubemm::cube::LocalTensor, cubemm::cube::Mmad, cubemm::cube::MmadParams,
    cubemm::cube::SetMMLayoutTransform;

namespace Te {
using cubemm::Coord, cubemm::Get, cubemm::MakeCoord, cubemm::MakeShape, cubemm::Shape;
using cubemm::DNExtLayoutPtn, cubemm::DNLayoutPtn, cubemm::NDExtLayoutPtn, cubemm::NDLayoutPtn,
    cubemm::NZLayoutPtn, cubemm::ZNLayoutPtn;
using cubemm::MakeLayout, cubemm::MakeSliceLayout, cubemm::MakeTensor, cubemm::Tensor;
using cubemm::ScaleADNLayoutPtn, cubemm::ScaleANDLayoutPtn, cubemm::ScaleBDNLayoutPtn,
    cubemm::ScaleBNDLayoutPtn;
using cubemm::cube::MmadTraitMX;
}  // namespace Te
}  // namespace AscendC

namespace Blaze::Gemm {
using cubemm::A_FULL_LOAD_MODE, cubemm::B_FULL_LOAD_MODE, cubemm::MXFP_DIVISOR_SIZE,
    cubemm::NON_CONTIGUOUS_TYPE_SLICE;
using cubemm::GroupedMatmulWithScaleMx, cubemm::KernelMmadMultiBlockBasic,
    cubemm::MatmulMultiBlockBasic, cubemm::MatmulMultiBlockWithStreamK;
using cubemm::IsTrans, cubemm::IsWeightNz, cubemm::L2CacheMode;
using cubemm::OP_TYPE_EMPTY, cubemm::OP_TYPE_GELU, cubemm::OP_TYPE_RELU, cubemm::OP_TYPE_SILU;
using cubemm::cube::CopySliceGM2L1;

namespace Block {
using cubemm::BlockMmad, cubemm::BlockSchedulerGroupedMatmul, cubemm::BlockSchedulerMatmulBasic;
using cubemm::L2CacheMode;
}  // namespace Block
}  // namespace Blaze::Gemm

namespace Catlass {
namespace Arch = cubemm::cube::arch;
namespace layout = cubemm::cube::layout_tags;

namespace Gemm {
// The document reaches these three through `using namespace Catlass::Gemm`.
namespace Arch = Catlass::Arch;
namespace layout = Catlass::layout;
namespace Gemm = Catlass::Gemm;
using cubemm::cube::GemmType;

namespace Tile {
using cubemm::cube::TileMmad;
}  // namespace Tile
}  // namespace Gemm
}  // namespace Catlass

// The documents write these with no namespace.
using AscendC::Get, AscendC::GetBlockIdx, AscendC::GetBlockNum, AscendC::PipeBarrier,
    AscendC::SetMMLayoutTransform, AscendC::Shape, AscendC::Te::MmadTraitMX;
using Blaze::Gemm::A_FULL_LOAD_MODE, Blaze::Gemm::B_FULL_LOAD_MODE, Blaze::Gemm::CopySliceGM2L1,
    Blaze::Gemm::IsTrans, Blaze::Gemm::IsWeightNz, Blaze::Gemm::L2CacheMode,
    Blaze::Gemm::MXFP_DIVISOR_SIZE, Blaze::Gemm::NON_CONTIGUOUS_TYPE_SLICE;
using TupleShape = cubemm::Shape4;
using TupleL1L0Shape = cubemm::Shape6;
// NOLINTEND(bugprone-reserved-identifier, misc-unused-using-decls, misc-unused-alias-decls)
