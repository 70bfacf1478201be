#include <utility>

#include "ascend/components/backend.hpp"
#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/tensor/strided_operand.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm {

namespace {

/// One operand, from tile to tile.
struct Side {
  /// True if the block would take the new operand for the fully loaded one.
  bool move_to(const TensorOperand& next, bool hf32) {
    step = next.elements.layout.rows.first - rows.first;
    rows = next.elements.layout.rows;
    if (copied == next) return false;
    plain.assign(next, hf32);
    copied.reset();
    if (is_full_load && plain.is_copy()) copied = next;
    return copied.has_value();
  }

  /// Whether the tensor has rows `distance` further on that the engine would read in place.
  bool reaches(int64_t distance) const {
    const int64_t first = rows.first + distance;
    return !plain.is_copy() && rows.run == 0 && first >= 0 && first < rows.total;
  }

  Operand moved_by(int64_t distance) const {
    return plain.operand().slice_rows(distance,
                                      std::min(rows.count, rows.total - rows.first - distance));
  }

  bool is_full_load = false;
  Axis rows{};
  int64_t step = 0;
  StridedOperand plain{};
  /// The fully loaded operand, where `plain` holds a copy of it.
  std::optional<TensorOperand> copied{};
};

class CpuBackend final : public TensorBlock::Backend {
 public:
  CpuBackend(const OperandTypes& types, FullLoad full_load)
      : engine_(std::nullopt, block_context().sum_order),
        block_(engine_, types.a, full_load),
        a_{full_load == FullLoad::kA},
        b_{full_load == FullLoad::kB} {}

  void init(const GemmShape& problem, const BlockParams& params) override {
    block_.init(problem, params);
    next_problem(problem);
  }

  void next_problem(const GemmShape& problem) override {
    block_.next_problem(problem);
    problem_ = problem;
    a_.copied.reset();
    b_.copied.reset();
    follows_a_tile_ = false;
  }

  void run(const TensorProduct& tile) override {
    const bool hf32 = block_context().hf32;
    if (hf32 != std::exchange(hf32_, hf32)) next_problem(problem_);
    const bool replaces_a = a_.move_to(tile.a, hf32);
    const bool replaces_b = b_.move_to(tile.b, hf32);
    if (replaces_a || replaces_b) block_.next_problem(problem_);

    product_.a = a_.plain.operand();
    product_.b = b_.plain.operand();
    look_ahead();
    product_.bias = tile.bias.empty() ? View{} : required_view("the bias", tile.bias);
    product_.c = required_view("C", tile.c);
    product_.epilogue = {tile.activation, 1, tile.accumulates ? 1.0F : 0.0F};
    block_(product_);
  }

 private:
  /// The documented calls name no next tile to prefetch, but schedulers keep going along N, or
  /// along M where B stays.
  void look_ahead() {
    const bool has_course = std::exchange(follows_a_tile_, true) && a_.step == 0 && b_.step != 0;
    const int64_t along_n = has_course ? b_.step : b_.rows.count;
    const bool can_go_down = a_.reaches(a_.rows.count);
    if (b_.reaches(along_n) && !(b_.is_full_load && can_go_down)) {
      hint(product_.b, b_, along_n);
    } else if (can_go_down) {
      hint(product_.a, a_, a_.rows.count);
    }
  }

  void hint(Operand& shown, const Side& side, int64_t distance) {
    shown = side.moved_by(distance);
    engine_.look_ahead(product_);
    shown = side.plain.operand();
  }

  cpu::CpuEngine engine_;
  EitherBlock<cpu::CpuEngine> block_;
  Side a_;
  Side b_;
  GemmShape problem_;
  Product product_;
  bool hf32_ = false;
  bool follows_a_tile_ = false;
};

}  // namespace

std::unique_ptr<TensorBlock::Backend> make_cpu_backend(const OperandTypes& types,
                                                       FullLoad full_load) {
  return std::make_unique<CpuBackend>(types, full_load);
}

}  // namespace cubemm
