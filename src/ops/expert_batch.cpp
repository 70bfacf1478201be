#include "ops/expert_batch.hpp"

#include <algorithm>

#include "cpu/engine/launch.hpp"
#include "cpu/rows.hpp"
#include "ops/convert_rows.hpp"
#include "ops/routing.hpp"
#include "ops/scratch_rows.hpp"
#include "ops/share_work.hpp"

namespace cubemm {

namespace {

int64_t padded_bytes(DType type, int64_t cols) {
  return storage_bytes(type, round_up(cols, kScaleBlock));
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
  Operand take(const Operand& x, const cpu::Machine& machine) const {
    if (!is_used) return x;
    const Rounded part{elements.slice_rows(0, x.rows()), scales.slice_rows(0, x.rows())};
    quantize_rows(x, part.elements, part.scales, ScaleRounding::kFloor, machine);
    return {part.elements, part.scales};
  }
};

/// The slots, sorted by expert, go through both products one chunk at a time, which bounds the
/// workspace. A *place* is a position in that order.
class Batch {
 public:
  Batch(const Experts& experts, const Tokens& tokens, int64_t chunk_bytes,
        const cpu::Machine& machine)
      : machine_(machine),
        experts_(experts),
        tokens_(tokens),
        routing_(tokens.ids, tokens.top_k(), experts.count()),
        weights_(routing_.tokens.size()) {
    std::vector<float> by_slot(tokens.ids.size());
    cpu::read_floats(routines_, tokens.weights, by_slot.data());
    for (size_t slot = 0; slot < by_slot.size(); ++slot) {
      const int32_t place = routing_.places[slot];
      if (place != Routing::kSkipped) weights_[place] = by_slot[slot];
    }
    allocate(chunk_bytes);
  }

  void run() {
    const Operand x = rounded_x_.take(tokens_.x, machine_);
    const std::vector<int32_t>& starts = routing_.starts;
    Chunk chunk;
    do {
      chunk.first = chunk.end;
      chunk.end = std::min<int64_t>(chunk.first + inner_.rows, starts.back());
      // Ending with an expert saves reading its weights twice.
      const int64_t boundary = *(std::ranges::upper_bound(starts, chunk.end) - 1);
      if (boundary > chunk.first) chunk.end = boundary;
      multiply_gate_up(x, chunk);
      const Operand inner =
          rounded_inner_.take(inner_.slice_rows(0, chunk.end - chunk.first), machine_);
      tile_width_ != 0 ? add_by_columns(inner, chunk) : add_by_tokens(inner, chunk);
    } while (!is_last(chunk));
  }

 private:
  /// A range of places.
  struct Chunk {
    int64_t first = 0;
    int64_t end = 0;
  };

  bool is_last(Chunk chunk) const { return chunk.end == routing_.starts.back(); }

  /// The width of the tiles of the output that one thread takes through every expert, or 0 if
  /// threads share each expert. Such tiles save storing each expert's output, but each of them
  /// reads the inner values again.
  int64_t column_tile_width() const {
    constexpr int64_t kPanel = cpu::kPanelWidth;
    const int64_t hidden = tokens_.x.k();
    const int64_t intermediate = experts_.intermediate_size();
    const int64_t cached = std::max(machine_.budget.expert_sums() / 4 / tokens_.count(),
                                    cpu::experts::kLeastCachedColumns) /
                           kPanel * kPanel;
    if (threads_ == 1) return intermediate <= cached ? std::min(cached, hidden) : hidden;
    const int64_t width =
        std::min(cached, hidden / (cpu::sharing::kTilesPerThread * threads_) / kPanel * kPanel);
    const bool gains = width >= std::max(intermediate, cpu::experts::kLeastColumns) &&
                       tokens_.count() >= cpu::experts::kFewestTokensByColumns;
    return gains ? width : 0;
  }

  void allocate(int64_t chunk_bytes) {
    const std::optional<DType> rounding = experts_.activations();
    // A bfloat16 model's activations stay bfloat16 between the products, which doubles the speed.
    const bool stays = tokens_.x.type() == DType::kBFloat16 && !rounding;
    const DType inner_type = stays ? DType::kBFloat16 : DType::kFloat32;
    const int64_t hidden = tokens_.x.k();
    const int64_t intermediate = experts_.intermediate_size();
    const int64_t outputs = tile_width_ != 0 ? 0 : hidden;
    const int64_t place_bytes = padded_bytes(inner_type, intermediate) +
                                rounded_bytes(rounding, intermediate) +
                                padded_bytes(DType::kFloat32, outputs);
    const int64_t places = std::min<int64_t>(routing_.starts.back(),
                                             1 + chunk_bytes / std::max<int64_t>(place_bytes, 1));
    has_one_chunk_ = places == routing_.starts.back();

    scratch_.add(inner_, inner_type, places, intermediate);
    scratch_.add(outputs_, DType::kFloat32, places, outputs);
    // With one chunk a tile's sums are finished at once, and its thread can reuse their memory.
    scratch_.add(
        sums_, DType::kFloat32, tokens_.count(),
        tile_width_ != 0 && has_one_chunk_ ? std::min(hidden, threads_ * tile_width_) : hidden);
    if (rounding) {
      if (rounding != tokens_.x.type()) {
        rounded_x_.add_to(scratch_, *rounding, tokens_.count(), hidden);
      }
      rounded_inner_.add_to(scratch_, *rounding, places, intermediate);
    }
    scratch_.allocate();
  }

  /// Multiplies by `product_of(expert, place, rows)` for each expert's places in the chunk.
  template <class ProductOf>
  void multiply(Chunk chunk, const cpu::Machine& machine, const ProductOf& product_of) const {
    std::vector<Product> products;
    products.reserve(std::min(chunk.end - chunk.first, experts_.count()));
    auto next = std::ranges::upper_bound(routing_.starts, chunk.first);
    for (int64_t place = chunk.first, rows = 0; place < chunk.end; place += rows, ++next) {
      rows = std::min<int64_t>(*next, chunk.end) - place;
      if (rows > 0) products.push_back(product_of(next - routing_.starts.begin() - 1, place, rows));
    }
    cpu::launch(products, cpu::plan_groups(products, experts_.activations(), machine), machine);
  }

  void multiply_gate_up(const Operand& x, Chunk chunk) const {
    multiply(chunk, machine_, [&](int64_t expert, int64_t place, int64_t rows) {
      return experts_.gate_up_product(expert,
                                      x.gather(std::span(routing_.tokens).subspan(place, rows)),
                                      inner_.slice_rows(place - chunk.first, rows));
    });
  }

  /// Runs `add` on the sums, which the first chunk clears and the last one stores.
  template <class Add>
  void add_up(Chunk chunk, const View& sums, const View& out, const Add& add) const {
    if (chunk.first == 0) std::fill_n(sums.data, sums.rows * sums.row_stride, 0);
    add();
    if (!is_last(chunk)) return;
    cpu::write_totals(routines_, {out, totals_in(sums)});
  }

  static cpu::Totals totals_in(const View& rows) {
    return {reinterpret_cast<float*>(rows.data), rows.row_stride / int64_t{sizeof(float)}};
  }

  /// Each output goes straight into its token's sum. One thread keeps the experts in order.
  void add_by_columns(const Operand& inner, Chunk chunk) const {
    const cpu::Machine alone = machine_.on_one_thread();
    for_each_span(
        machine_.threads, threads_, tokens_.x.k(), tile_width_, [&](int worker, Span columns) {
          const View out = tokens_.out.slice(0, columns.first, tokens_.count(), columns.length);
          // Each tile's sums are one run of memory.
          uint8_t* memory = sums_.data + (has_one_chunk_ ? worker : columns.first / tile_width_) *
                                             out.rows * padded_bytes(DType::kFloat32, tile_width_);
          const View sums = padded_rows(memory, DType::kFloat32, out.rows, out.cols);
          add_up(chunk, sums, out, [&] {
            multiply(chunk, alone, [&](int64_t expert, int64_t place, int64_t rows) {
              Product product =
                  experts_.down_product(expert, inner.slice_rows(place - chunk.first, rows),
                                        columns.first, sums.slice_rows(0, rows));
              product.scatter = {&routing_.tokens[place], &weights_[place]};
              return product;
            });
          });
        });
  }

  /// Adds a token's outputs in the order of the experts. The first chunk sorts its places.
  void add_outputs(int64_t token, Chunk chunk) {
    const std::span<int32_t> places = routing_.places_of(token);
    if (chunk.first == 0) std::ranges::sort(places);
    for (const int32_t place : places) {
      if (place < chunk.first || place >= chunk.end) continue;
      routines_.add_rows(totals_in(outputs_.slice_rows(place - chunk.first, 1)),
                         {&routing_.tokens[place], &weights_[place]}, sums_.slice_rows(0, 1));
    }
  }

  /// Threads share the experts' tiles, and then the tokens.
  void add_by_tokens(const Operand& inner, Chunk chunk) {
    multiply(chunk, machine_, [&](int64_t expert, int64_t place, int64_t rows) {
      return experts_.down_product(expert, inner.slice_rows(place - chunk.first, rows), 0,
                                   outputs_.slice_rows(place - chunk.first, rows));
    });
    const int64_t count = tokens_.count();
    const int64_t hidden = tokens_.x.k();
    const int64_t token_work = ceil_div(chunk.end - chunk.first + 1, count) * hidden;
    const int64_t height = std::clamp<int64_t>(cpu::experts::kSumsAtOnce / hidden, 1, count);
    for_each_row(machine_.threads, 1, ceil_div(count, height), height * token_work,
                 [&](int64_t, int64_t index) {
                   const int64_t first = index * height;
                   const int64_t rows = std::min(height, count - first);
                   add_up(chunk, sums_.slice_rows(first, rows), tokens_.out.slice_rows(first, rows),
                          [&] {
                            for (int64_t token = first; token < first + rows; ++token)
                              add_outputs(token, chunk);
                          });
                 });
  }

  const cpu::Machine& machine_;
  const cpu::RowRoutines& routines_ = machine_.routines();
  const Experts& experts_;
  const Tokens& tokens_;
  Routing routing_;
  std::vector<float> weights_;  // by place
  int threads_ = machine_.threads.count();
  int64_t tile_width_ = column_tile_width();
  bool has_one_chunk_ = false;
  ScratchRows scratch_{machine_.memory};
  Rounded rounded_x_;
  View inner_;  // [places of a chunk, I]
  Rounded rounded_inner_;
  View outputs_;  // [places of a chunk, H], without column tiles
  View sums_;     // [tokens, H], or the memory for its column tiles
};

}  // namespace

int64_t bytes_per_token(const Experts& experts, int64_t hidden, int64_t top_k) {
  constexpr int64_t kSlotBytes = 16;
  return padded_bytes(DType::kFloat32, hidden) + rounded_bytes(experts.activations(), hidden) +
         top_k * kSlotBytes;
}

void run_experts(const Experts& experts, const Tokens& tokens, int64_t chunk_bytes,
                 const cpu::Machine& machine) {
  Batch(experts, tokens, chunk_bytes, machine).run();
}

}  // namespace cubemm
