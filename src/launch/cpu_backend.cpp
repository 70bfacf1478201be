#include <utility>

#include "cubemm/cpu/engine.hpp"
#include "cubemm/launch/context.hpp"
#include "cubemm/tensor/plain_operand.hpp"
#include "launch/backend.hpp"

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

  /// Moves `operand` on by `distance` rows, if the tensor has any there.
  bool advance(Operand& operand, int64_t distance) const {
    const int64_t first = rows.first + distance;
    if (plain.is_copy() || rows.run != 0 || first < 0 || first >= rows.total) return false;
    operand = operand.slice_rows(distance, std::min(rows.count, rows.total - first));
    return true;
  }

  bool is_full_load = false;
  Axis rows{};
  int64_t step = 0;
  PlainOperand plain{};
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

    look_ahead();
    product_.a = a_.plain.operand();
    product_.b = b_.plain.operand();
    product_.bias = tile.bias.empty() ? View{} : required_view("the bias", tile.bias);
    product_.c = required_view("C", tile.c);
    product_.epilogue = {tile.activation, 1, tile.accumulates ? 1.0F : 0.0F};
    block_(product_);
  }

 private:
  /// The documented calls name no next tile to prefetch, but schedulers keep going along N.
  void look_ahead() {
    const bool has_course = std::exchange(follows_a_tile_, true) && a_.step == 0 && b_.step != 0;
    product_.a = a_.plain.operand();
    product_.b = b_.plain.operand();
    if (b_.advance(product_.b, has_course ? b_.step : b_.rows.count) ||
        a_.advance(product_.a, a_.rows.count)) {
      engine_.look_ahead(product_);
    }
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
