// When the block loop stages each operand, and which flags guard the memory that holds it.
#pragma once

#include <algorithm>
#include <utility>

#include "cubemm/tile/buffer_ring.hpp"

namespace cubemm {

/// An L1 ring that holds one K window for as long as steps fall inside it.
template <Engine E>
class WindowRing {
 public:
  WindowRing(E& engine, int first_event, int max_stages)
      : ring_(engine, Pipe::kMte2, Pipe::kMte1, first_event, max_stages) {}
  ~WindowRing() { drop(); }

  WindowRing(const WindowRing&) = delete;
  WindowRing& operator=(const WindowRing&) = delete;

  void reset(int stages) {
    drop();
    ring_.reset(stages);
  }

  /// Makes sure that a window holds `k`, and returns its end. A new one starts at `k`, and
  /// `stage(slot, window)` copies it in.
  template <class Stage>
  int64_t cover(int64_t k, int64_t length, int64_t total_k, const Stage& stage) {
    if (holding_ && first_ <= k && k < end_) return end_;
    drop();
    const Window window{k, std::min(length, total_k - k)};
    stage(ring_.acquire(), window);
    ring_.commit();
    ring_.wait();
    first_ = k;
    end_ = k + window.length;
    holding_ = true;
    return end_;
  }

  /// Frees the slot once the reads issued so far are done.
  void drop() {
    if (holding_) ring_.release();
    holding_ = false;
  }

 private:
  BufferRing<E> ring_;
  int64_t first_ = 0;
  int64_t end_ = 0;
  bool holding_ = false;
};

template <Engine E>
struct Staged {
  typename E::StagedA a{};
  typename E::StagedB b{};
  typename E::StagedScales scales{};
  typename E::StagedBias bias{};
};

/// What to stage from. A fully loaded operand may be staged for more than the `pass` at hand.
template <Engine E>
struct Sources {
  const TileOf<E>& pass;
  const TileOf<E>& a;
  const TileOf<E>& b;
  // Where the block loop is.
  Window a_window{};
  Span columns{};
};

/// A, B and the bias share a stage and its flag, as in the basic block. A fully loaded operand lies
/// outside the stages, with all of its K.
template <Engine E>
class SharedRing {
 public:
  explicit SharedRing(E& engine) : engine_(engine), ring_(engine, 0, kMaxL1Stages) {}

  void reset(int stages) { ring_.reset(stages); }
  void unload() { is_loaded_ = false; }

  /// Brings the step at `k` into L1, and returns the end of what is there.
  int64_t cover(int64_t k, const Sources<E>& from, const BlockTiling& tiling, Staged<E>& staged) {
    const Window whole{0, from.pass.k()};
    const int64_t length = std::min(tiling.a_window, tiling.b_window);
    return ring_.cover(k, length, whole.length, [&](int slot, Window window) {
      if (tiling.full_load != FullLoad::kA) {
        staged.a = engine_.stage_a(slot, from.a, window);
      } else if (begin_full_load()) {
        staged.a = engine_.stage_a(0, from.a, whole);
      }
      if (tiling.full_load != FullLoad::kB) {
        staged.b = engine_.stage_b(slot, from.b, from.columns, window);
      } else if (begin_full_load()) {
        staged.b = engine_.stage_b(0, from.b, from.columns, whole);
      }
      if (k == 0 && !from.pass.bias.empty()) staged.bias = engine_.stage_bias(slot, from.pass);
    });
  }

  void end_pass(FullLoad /*full_load*/) { ring_.drop(); }

 private:
  /// False if the operand is still there. Otherwise waits for the readers of the one before.
  bool begin_full_load() {
    if (is_loaded_) return false;
    const Event all_read{Pipe::kMte1, Pipe::kMte2, kMaxL1Stages};
    engine_.set_flag(all_read);
    engine_.wait_flag(all_read);
    is_loaded_ = true;
    return true;
  }

  E& engine_;
  WindowRing<E> ring_;
  bool is_loaded_ = false;
};

/// A ring each for A, B, the scales and the bias, whose K windows differ: the MX block's way, and
/// the CPU's.
template <Engine E>
class SeparateRings {
 public:
  explicit SeparateRings(E& engine)
      : engine_(engine),
        a_(engine, 0, kPingPong),
        b_(engine, 2, kPingPong),
        scales_(engine, 4, kPingPong),
        bias_(engine, 6, kPingPong) {}

  void reset(int stages) {
    for (WindowRing<E>* ring : {&a_, &b_, &scales_, &bias_}) ring->reset(stages);
  }

  void unload() {
    a_.drop();
    b_.drop();
  }

  int64_t cover(int64_t k, const Sources<E>& from, const BlockTiling& tiling, Staged<E>& staged) {
    const int64_t total = from.pass.k();
    scales_.cover(k, tiling.scale_window, total, [&](int slot, Window window) {
      staged.scales = engine_.stage_scales(slot, from.pass, window);
    });
    const int64_t a_end = a_.cover(k, tiling.a_window, total, [&](int slot, Window window) {
      staged.a = engine_.stage_a(slot, from.a, window);
    });
    if (std::exchange(columns_, from.columns) != from.columns) b_.drop();
    const int64_t b_limit = tiling.b_window <= tiling.a_window ? a_end : total;
    const int64_t b_end = b_.cover(k, tiling.b_window, b_limit, [&](int slot, Window window) {
      staged.b = engine_.stage_b(slot, from.b, from.columns, window);
    });
    if (k == 0 && !from.pass.bias.empty()) {
      bias_.cover(0, 1, 1,
                  [&](int slot, Window) { staged.bias = engine_.stage_bias(slot, from.pass); });
    }
    return std::min(a_end, b_end);
  }

  void end_pass(FullLoad full_load) {
    scales_.drop();
    bias_.drop();
    if (full_load != FullLoad::kA) a_.drop();
    if (full_load != FullLoad::kB) b_.drop();
  }

 private:
  E& engine_;
  WindowRing<E> a_;
  WindowRing<E> b_;
  WindowRing<E> scales_;
  WindowRing<E> bias_;
  Span columns_;  // that `b_` holds
};

}  // namespace cubemm
