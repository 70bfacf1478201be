#include "ops/expert_batch.hpp"

#include <algorithm>

#include "cpu/instruction_sets.hpp"
#include "cpu/rows.hpp"
#include "ops/convert_rows.hpp"
#include "ops/parallel_rows.hpp"
#include "ops/routing.hpp"
#include "ops/run.hpp"
#include "ops/scratch_rows.hpp"

namespace cubemm {

namespace {

int64_t padded_bytes(DType type, int64_t cols) {
  return storage_bytes(type, round_up(cols, kMxBlock));
}

DType scale_type(DType format) { return is_mx(format) ? DType::kE8M0 : DType::kFloat32; }

int64_t rounded_bytes(std::optional<DType> format, int64_t cols) {
  if (!format) return 0;
  return padded_bytes(*format, cols) + storage_bytes(scale_type(*format), block_count(cols));
}

/// Activations are rounded once, however many experts and threads read them.
struct Rounded {
  View elements;
  View scales;
  bool is_used = false;

  void add_to(ScratchRows& scratch, DType format, int64_t rows, int64_t cols) {
    is_used = true;
    scratch.add(elements, format, rows, cols);
    scratch.add(scales, scale_type(format), rows, block_count(cols), 1);
  }

  /// Fills the first rows, unless `x` needs no rounding.
  Operand take(const Operand& x) const {
    if (!is_used) return x;
    const Rounded part{elements.slice_rows(0, x.rows()), scales.slice_rows(0, x.rows())};
    quantize_rows(x, part.elements, part.scales, ScaleRounding::kFloor);
    return {part.elements, part.scales};
  }
};

/// The slots go through in passes of a few experts each.
class Batch {
 public:
  Batch(const Experts& experts, const Tokens& tokens, int64_t pass_bytes)
      : experts_(experts),
        tokens_(tokens),
        routing_(tokens.ids, tokens.top_k(), experts.gate_up.size()),
        weights_(routing_.tokens.size()) {
    std::vector<float> by_slot(tokens.ids.size());
    cpu::read_floats(kernels_, tokens.weights, by_slot.data());
    for (size_t slot = 0; slot < by_slot.size(); ++slot) {
      const int32_t place = routing_.places[slot];
      if (place != Routing::kSkipped) weights_[place] = by_slot[slot];
    }
    allocate(pass_bytes);
  }

  void run() {
    const Operand x = rounded_x_.take(tokens_.x);
    const std::vector<int32_t>& starts = routing_.starts;
    Pass pass;
    do {
      pass.first = pass.end;
      pass.end = std::min<int64_t>(pass.first + inner_.rows, starts.back());
      // Ending with an expert saves reading its weights twice.
      const int64_t boundary = *(std::ranges::upper_bound(starts, pass.end) - 1);
      if (boundary > pass.first) pass.end = boundary;
      multiply_gate_up(x, pass);
      const Operand inner = rounded_inner_.take(inner_.slice_rows(0, pass.end - pass.first));
      strip_ != 0 ? add_by_strips(inner, pass) : add_by_tokens(inner, pass);
    } while (!is_last(pass));
  }

 private:
  /// A range of places.
  struct Pass {
    int64_t first = 0;
    int64_t end = 0;
  };

  bool is_last(Pass pass) const { return pass.end == routing_.starts.back(); }

  /// The columns of the output that one thread takes through every expert, or 0 if threads share
  /// them all. Strips save storing each expert's output, but each one reads the inner values again.
  int64_t strip_width() const {
    constexpr int64_t kPanel = cpu::kPanelWidth;
    constexpr int64_t kCachedSums = 96 << 10;
    constexpr int64_t kStripsPerThread = 4;
    constexpr int64_t kFewestTokens = 8;
    const int64_t hidden = tokens_.x.k();
    const int64_t intermediate = experts_.intermediate_size();
    const int64_t cached = std::max(kCachedSums / tokens_.count(), 4 * kPanel) / kPanel * kPanel;
    if (threads_ == 1) return intermediate <= cached ? std::min(cached, hidden) : hidden;
    const int64_t width =
        std::min(cached, hidden / (kStripsPerThread * threads_) / kPanel * kPanel);
    const bool gains =
        width >= std::max(intermediate, 2 * kPanel) && tokens_.count() >= kFewestTokens;
    return gains ? width : 0;
  }

  void allocate(int64_t pass_bytes) {
    const std::optional<DType> rounding = experts_.options.activations;
    // A bfloat16 model's activations stay bfloat16 between the products, which doubles the speed.
    const bool stays = tokens_.x.type() == DType::kBFloat16 && !rounding;
    const DType inner_type = stays ? DType::kBFloat16 : DType::kFloat32;
    const int64_t hidden = tokens_.x.k();
    const int64_t intermediate = experts_.intermediate_size();
    const int64_t outputs = strip_ != 0 ? 0 : hidden;
    const int64_t place_bytes = padded_bytes(inner_type, intermediate) +
                                rounded_bytes(rounding, intermediate) +
                                padded_bytes(DType::kFloat32, outputs);
    const int64_t places = std::min<int64_t>(routing_.starts.back(),
                                             1 + pass_bytes / std::max<int64_t>(place_bytes, 1));
    has_one_pass_ = places == routing_.starts.back();

    scratch_.add(inner_, inner_type, places, intermediate);
    scratch_.add(outputs_, DType::kFloat32, places, outputs);
    // With one pass a strip's sums are finished at once, and its thread can reuse their memory.
    scratch_.add(sums_, DType::kFloat32, tokens_.count(),
                 strip_ != 0 && has_one_pass_ ? std::min(hidden, threads_ * strip_) : hidden);
    if (rounding) {
      if (rounding != tokens_.x.type()) {
        rounded_x_.add_to(scratch_, *rounding, tokens_.count(), hidden);
      }
      rounded_inner_.add_to(scratch_, *rounding, places, intermediate);
    }
    scratch_.allocate();
  }

  /// Multiplies by `product_of(expert, place, rows)` for each expert's places in the pass.
  template <class ProductOf>
  void multiply(Pass pass, int threads, const ProductOf& product_of) const {
    std::vector<Product> products;
    products.reserve(std::min(pass.end - pass.first, experts_.gate_up.size()));
    auto next = std::ranges::upper_bound(routing_.starts, pass.first);
    for (int64_t place = pass.first, rows = 0; place < pass.end; place += rows, ++next) {
      rows = std::min<int64_t>(*next, pass.end) - place;
      if (rows > 0) products.push_back(product_of(next - routing_.starts.begin() - 1, place, rows));
    }
    launch_groups(products, experts_.options.activations, threads);
  }

  static ConstView bias_of(const std::optional<ConstView>& all, int64_t expert, int64_t col,
                           int64_t cols) {
    return all ? all->slice(expert, col, 1, cols) : ConstView{};
  }

  void multiply_gate_up(const Operand& x, Pass pass) const {
    const int64_t gate_rows = inner_.cols * experts_.gate.rows_per_output();
    multiply(pass, threads_, [&](int64_t expert, int64_t place, int64_t rows) {
      return Product{x.gather(std::span(routing_.tokens).subspan(place, rows)),
                     experts_.gate_up[expert].slice_rows(0, gate_rows),
                     bias_of(experts_.options.gate_up_bias, expert, 0, gate_rows),
                     inner_.slice_rows(place - pass.first, rows),
                     {},
                     experts_.gate};
    });
  }

  Product down_product(const Operand& inner, int64_t expert, int64_t col, const View& out) const {
    return {inner, experts_.down[expert].slice_rows(col, out.cols),
            bias_of(experts_.options.down_bias, expert, col, out.cols), out};
  }

  /// Runs `add` on the sums, which the first pass clears and the last one stores.
  template <class Add>
  void add_up(Pass pass, const View& sums, const View& out, const Add& add) const {
    if (pass.first == 0) std::fill_n(sums.data, sums.rows * sums.row_stride, 0);
    add();
    if (!is_last(pass)) return;
    cpu::write_totals(kernels_, {out, totals_in(sums)});
  }

  static cpu::Totals totals_in(const View& rows) {
    return {reinterpret_cast<float*>(rows.data), rows.row_stride / int64_t{sizeof(float)}};
  }

  /// Each output goes straight into its token's sum. One thread keeps the experts in order.
  void add_by_strips(const Operand& inner, Pass pass) const {
    const int64_t hidden = tokens_.x.k();
    const int64_t strips = ceil_div(hidden, strip_);
    for_each_task(strips, threads_, [&](int worker, int64_t strip) {
      const int64_t col = strip * strip_;
      const View out = tokens_.out.slice(0, col, tokens_.count(), std::min(strip_, hidden - col));
      // Each strip's sums are one run of memory.
      uint8_t* memory = sums_.data + (has_one_pass_ ? worker : strip) * out.rows *
                                         padded_bytes(DType::kFloat32, strip_);
      const View sums = padded_rows(memory, DType::kFloat32, out.rows, out.cols);
      add_up(pass, sums, out, [&] {
        multiply(pass, 1, [&](int64_t expert, int64_t place, int64_t rows) {
          Product product = down_product(inner.slice_rows(place - pass.first, rows), expert, col,
                                         sums.slice_rows(0, rows));
          product.scatter = {&routing_.tokens[place], &weights_[place]};
          return product;
        });
      });
    });
  }

  /// In the order of the experts, which the first pass finds.
  void add_outputs(int64_t token, Pass pass) {
    const std::span<int32_t> places = routing_.places_of(token);
    if (pass.first == 0) std::ranges::sort(places);
    for (const int32_t place : places) {
      if (place < pass.first || place >= pass.end) continue;
      kernels_.add_rows(totals_in(outputs_.slice_rows(place - pass.first, 1)),
                        {&routing_.tokens[place], &weights_[place]}, sums_.slice_rows(0, 1));
    }
  }

  /// Threads share the experts' tiles, and then the tokens.
  void add_by_tokens(const Operand& inner, Pass pass) {
    multiply(pass, threads_, [&](int64_t expert, int64_t place, int64_t rows) {
      return down_product(inner.slice_rows(place - pass.first, rows), expert, 0,
                          outputs_.slice_rows(place - pass.first, rows));
    });
    constexpr int64_t kSumsAtOnce = 16 << 10;
    const int64_t count = tokens_.count();
    const int64_t hidden = tokens_.x.k();
    const int64_t token_work = ceil_div(pass.end - pass.first + 1, count) * hidden;
    const int64_t height = std::clamp<int64_t>(kSumsAtOnce / hidden, 1, count);
    for_each_row(1, ceil_div(count, height), height * token_work, [&](int64_t, int64_t index) {
      const int64_t first = index * height;
      const int64_t rows = std::min(height, count - first);
      add_up(pass, sums_.slice_rows(first, rows), tokens_.out.slice_rows(first, rows), [&] {
        for (int64_t token = first; token < first + rows; ++token) add_outputs(token, pass);
      });
    });
  }

  const cpu::RowKernels& kernels_ = *cpu::instruction_set().rows;
  const Experts& experts_;
  const Tokens& tokens_;
  Routing routing_;
  std::vector<float> weights_;  // by place
  int threads_ = num_threads();
  int64_t strip_ = strip_width();
  bool has_one_pass_ = false;
  ScratchRows scratch_;
  Rounded rounded_x_;
  View inner_;  // [places of a pass, I]
  Rounded rounded_inner_;
  View outputs_;  // [places of a pass, H], without strips
  View sums_;     // [tokens, H], or the memory for strips of that
};

}  // namespace

int64_t bytes_per_token(const Experts& experts, int64_t hidden, int64_t top_k) {
  constexpr int64_t kSlotBytes = 16;
  return padded_bytes(DType::kFloat32, hidden) +
         rounded_bytes(experts.options.activations, hidden) + top_k * kSlotBytes;
}

void run_experts(const Experts& experts, const Tokens& tokens, int64_t pass_bytes) {
  Batch(experts, tokens, pass_bytes).run();
}

}  // namespace cubemm
