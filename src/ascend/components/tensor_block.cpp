#include "cubemm/ascend/components/tensor_block.hpp"

#include "ascend/components/backend.hpp"
#include "cubemm/ascend/components/block_context.hpp"

namespace cubemm {

namespace {

void require_shape(const char* name, const Matrix& tensor, int64_t rows, int64_t cols) {
  if (tensor.rows() != rows || tensor.cols() != cols) {
    fail(name, " is ", tensor.rows(), " x ", tensor.cols(), "; expected ", rows, " x ", cols,
         ", as the tile's shape says");
  }
}

void require_data(const char* name, const Matrix& tensor) {
  if (tensor.data == nullptr && !tensor.empty()) fail(name, " is null; expected an address");
}

void check_operand(const char* name, const char* scale_name, const TensorOperand& operand) {
  if (operand.packed != nullptr) return;
  require_data(name, operand.elements);
  if (!is_mx(operand.elements.type)) return;
  const Matrix& scales = operand.scales;
  const int64_t count = block_count(operand.elements.cols());
  if (scales.rows() != operand.elements.rows() || scales.cols() < count) {
    fail(scale_name, " has ", scales.rows(), " runs of ", scales.cols(),
         " scales along K; expected ", operand.elements.rows(), " runs of at least ", count);
  }
  require_data(scale_name, scales);
}

/// The first round stores with the bias, later ones add, and the last applies the activation.
void make_round(TensorProduct& tile, int64_t problem_k) {
  const Axis& along_k = tile.a.elements.layout.cols;
  if (along_k.total != problem_k) {
    fail("the tile has K = ", tile.k(), ", sliced from an A with K = ", along_k.total,
         "; expected all ", problem_k, " of the problem, or a split-K round sliced from all of it");
  }
  if (bit_width(tile.c.type) < 32) {
    fail<TypeError>("C is ", name_of(tile.c.type),
                    ", which would round the partial sums of split-K",
                    "; expected float32, or a call to DisableSplitSingleK");
  }
  tile.accumulates = along_k.first > 0;
  if (tile.accumulates) tile.bias = {};
  if (along_k.first + tile.k() < problem_k) tile.activation = Activation::kNone;
}

void check_problem(const GemmShape& problem) {
  if (std::min({problem.m, problem.n, problem.k}) >= 0) return;
  fail("the problem is ", problem.m, " x ", problem.n, " x ", problem.k,
       "; expected sizes of 0 or more");
}

}  // namespace

TensorBlock::TensorBlock(const OperandTypes& types, FullLoad full_load) : full_load_(full_load) {
  const BlockContext& context = block_context();
  if (context.is_vector_core) return;
  backend_ = context.core != nullptr ? make_cube_backend(types) : make_cpu_backend();
}

TensorBlock::~TensorBlock() = default;

void TensorBlock::init(const GemmShape& problem, const BlockParams& params) {
  check_problem(problem);
  if (!backend_) return;
  const BlockTiling tiling = tiling_of(params, full_load_, problem.k);
  backend_->configure(tiling);
  tiling_ = tiling;
  problem_ = problem;
  deepest_k_ = problem.k;
}

void TensorBlock::next_problem(const GemmShape& problem) {
  check_problem(problem);
  if (backend_) backend_->unload();
  problem_ = problem;
}

void TensorBlock::run(TensorProduct&& tile, const GemmShape& shape) {
  if (!backend_) {
    fail("BlockMmad was called on a vector core; expected a cube core, under ASCEND_IS_AIC");
  }
  require_shape("A", tile.a.elements, shape.m, shape.k);
  require_shape("B", tile.b.elements.transposed(), shape.k, shape.n);
  require_shape("C", tile.c, shape.m, shape.n);
  if (tile.c.empty()) return;
  check_operand("A", "ScaleA", tile.a);
  check_operand("B", "ScaleB", tile.b);
  require_data("C", tile.c);
  if (tiling_.has_bias) {
    if (tile.bias.data == nullptr) fail("isBias is set, but the bias is null");
    require_shape("the bias", tile.bias, 1, shape.n);
  } else if (!tile.bias.empty()) {
    tile.bias = {};
  }
  if (!is_mx(tile.a.elements.type) && shape.k < problem_.k) make_round(tile, problem_.k);
  check_fits(tile);
  backend_->run(tile);
}

void TensorBlock::check_fits(const TensorProduct& tile) const {
  const auto refuse = [&](const auto&... expected) {
    fail("the tile is ", tile.m(), " x ", tile.n(), " x ", tile.k(), "; expected ", expected...);
  };
  if (tiling_.base_k == 0) fail("the block has no tiling; expected a call to Init first");
  if (!is_mx(tile.a.elements.type)) {
    if (tile.m() <= tiling_.l1_m && tile.n() <= tiling_.l1_n && tile.k() <= deepest_k_) return;
    refuse("at most ml1 x nl1 x k, which is ", tiling_.l1_m, " x ", tiling_.l1_n, " x ",
           deepest_k_);
  }
  if (tile.m() <= problem_.m && tile.n() <= problem_.n && tile.k() == problem_.k) return;
  refuse("part of the ", problem_.m, " x ", problem_.n, " x ", problem_.k,
         " problem, with all of its K");
}

}  // namespace cubemm
