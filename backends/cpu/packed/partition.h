#pragma once

#include <algorithm>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/tensor/shape.h"
#include "frit/runtime/thread_pool.h"

namespace frit::cpu::packed {

// How many of `threads` repay being woken for this many multiply-adds.
inline int WorkersFor(double work, int threads) {
  constexpr int64_t kWorkPerWorker = 1 << 16;
  return static_cast<int>(std::clamp<double>(work / kWorkPerWorker, 1, threads));
}

// Divides a stack of matrices among workers. A unit of work is one panel of one block of rows, and
// each worker takes a run of consecutive units, so that it reuses the rows and knows what is next.
class Partition {
 public:
  struct Span {
    int64_t matrix;
    int64_t first_row;
    int64_t rows;
    int64_t first_panel;
    int64_t end_panel;
  };

  Partition() = default;
  // The last panel may be a part of one.
  Partition(int64_t matrices, int64_t rows, int64_t panels, int64_t max_rows, int max_workers,
            double last_panel = 1)
      : matrices_(matrices), rows_(rows), panels_(panels) {
    // What reading a panel once more costs, in rows.
    constexpr int64_t kPanelCost = 4;
    const auto slowest_worker = [&](int64_t blocks) {
      const int64_t units = CeilDiv(matrices * blocks * panels, max_workers);
      const int64_t last_panels = units / panels;
      return (static_cast<double>(units) - static_cast<double>(last_panels) * (1 - last_panel)) *
             static_cast<double>(CeilDiv(rows, blocks) + kPanelCost);
    };
    const int64_t fewest = blocks_ = CeilDiv(rows, max_rows);
    // A product of one tile sums in an order of its own, so its rows stay together.
    const int64_t most = rows <= kTileRows ? fewest : std::min(fewest + max_workers - 1, rows);
    for (int64_t blocks = fewest; blocks <= most; ++blocks) {
      if (slowest_worker(blocks) < slowest_worker(blocks_)) blocks_ = blocks;
    }
    workers_ = static_cast<int>(std::min<int64_t>(max_workers, units()));
  }

  int workers() const { return workers_; }
  int64_t max_rows() const { return CeilDiv(rows_, blocks_); }

  int64_t units() const { return matrices_ * blocks_ * panels_; }

  // How many units a worker takes at a time. Each span starts with work on its rows, which
  // `least_panels` repay.
  int64_t GrainFor(int64_t least_panels) const {
    constexpr int64_t kPiecesForEachWorker = 8;
    const int64_t least = CeilDiv(panels_, CeilDiv(panels_, least_panels));
    return least * CeilDiv(units(), least * kPiecesForEachWorker * workers_);
  }

  // Calls visit(worker, span) for all the units, at most `max_panels` at a time.
  template <typename Visit>
  void Run(runtime::ThreadPool& pool, int64_t least_panels, int64_t max_panels, Visit visit) const {
    pool.ShareOut(
        workers_, units(), GrainFor(least_panels), [&](int worker, int64_t first, int64_t end) {
          ForEachSpan(first, end, max_panels, [&](const Span& span) { visit(worker, span); });
        });
  }

  template <typename Visit>
  void ForEachSpan(int64_t unit, int64_t end, int64_t max_panels, Visit visit) const {
    while (unit < end && !IsInterrupted()) {
      const int64_t block = unit / panels_ % blocks_;
      const int64_t first_row = rows_ * block / blocks_;
      const int64_t panel = unit % panels_;
      const int64_t left = std::min(end - unit, panels_ - panel);
      const int64_t count = CeilDiv(left, CeilDiv(left, max_panels));
      visit(Span{unit / panels_ / blocks_, first_row, rows_ * (block + 1) / blocks_ - first_row,
                 panel, panel + count});
      unit += count;
    }
  }

 private:
  int64_t matrices_ = 0;
  int64_t rows_ = 0;
  int64_t panels_ = 0;
  int64_t blocks_ = 1;
  int workers_ = 0;
};

}  // namespace frit::cpu::packed
