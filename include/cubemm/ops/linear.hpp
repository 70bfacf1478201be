// Products with dense or block-quantised weights. docs/contract.md says what their results
// guarantee.
#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <span>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"
#include "cubemm/cpu/context.hpp"

namespace cubemm {

struct LinearOptions {
  /// [1, N], or [G, N] for `grouped_linear`: int32 for int8 operands, and a float type otherwise.
  std::optional<ConstView> bias{};
  /// Rounds x first: to an MX format, or with kInt8 to int8 with an fp32 scale per 32 elements.
  std::optional<DType> activations{};
  Epilogue epilogue{};
  /// Row i of the product reads row `gather[i]` of x, so M is the length of this.
  std::optional<std::span<const int64_t>> gather{};
  /// Row i of the product goes to row `scatter[i]` of out, which may then have any number of rows.
  /// No two entries may be equal. The other rows of out keep their values.
  std::optional<std::span<const int64_t>> scatter{};
};

/// out [M, N] = epilogue(x [M, K] * w [N, K]^T + bias).
void linear(const Operand& x, const Operand& w, const View& out, const LinearOptions& options = {},
            const Context& context = {});

/// Rows ends[g - 1] to ends[g] of x [M, K] go through group g of w [G, N, K] into out [M, N].
/// Rows past the last end are zero.
void grouped_linear(const Operand& x, const Operand& w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options = {},
                    const Context& context = {});

/// The same with each group's [N, K] weights stored apart, in any formats.
void grouped_linear(const Operand& x, std::span<const Operand> w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options = {},
                    const Context& context = {});

/// One of several products that share nothing but the threads.
struct LinearGroup {
  Operand x;
  Operand w;
  View out;
  std::optional<ConstView> bias{};
  Epilogue epilogue{};
};

/// Groups that each have their own M, N, K and types.
void grouped_linear(std::span<const LinearGroup> groups, std::optional<DType> activations = {},
                    const Context& context = {});

struct GroupedCall;

/// A call of `grouped_linear` that is checked and planned once, and then run on whatever values
/// its arguments hold. It copies `ends`, `gather` and `scatter`, and keeps views of the rest.
/// Those must outlive it, as must the executor and the memory that it was made with. If `out`
/// overlaps an input, the plan holds memory for a copy of it.
class LinearPlan {
 public:
  LinearPlan(const Operand& x, const Operand& w, std::span<const int64_t> ends, const View& out,
             const LinearOptions& options = {}, const Context& context = {});

  void run() const;
  /// The most that `run` takes from the context's memory at once.
  int64_t workspace_bytes() const;
  /// Prints the workers, and each product's kernel, tiles and blocks.
  friend std::ostream& operator<<(std::ostream& out, const LinearPlan& plan);

 private:
  std::shared_ptr<GroupedCall> call_;
};

}  // namespace cubemm
