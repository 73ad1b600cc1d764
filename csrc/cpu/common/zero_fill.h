// A parallel memset of several regions.
#pragma once

#include <cstring>
#include <vector>

#include "cpu/common/threads.h"
#include "cpu/common/tuning.h"

namespace detection_ops::cpu {

class ZeroFill {
 public:
  void add(void* data, int64_t bytes) {
    char* const first = static_cast<char*>(data);
    total_ += bytes;
    if (!regions_.empty() && regions_.back().first + regions_.back().bytes == first) {
      regions_.back().bytes += bytes;
    } else {
      regions_.push_back({first, bytes});
    }
  }

  // Pieces are as long as sharing allows, since memset takes a while to reach its full speed.
  void run() const {
    const int64_t longest =
        clamp(ceil_div(total_, thread_count()), tuning::kMinZeroFillBytes, tuning::kHugePage);
    std::vector<Region> pieces;
    for (const auto& [first, bytes] : regions_) {
      for (int64_t done = 0; done < bytes; done += longest) {
        pieces.push_back({first + done, min(longest, bytes - done)});
      }
    }
    for_each_task(static_cast<int64_t>(pieces.size()),
                  [&](int64_t i) { std::memset(pieces[i].first, 0, pieces[i].bytes); });
  }

 private:
  struct Region {
    char* first;
    int64_t bytes;
  };

  std::vector<Region> regions_;
  int64_t total_ = 0;
};

inline void zero_fill(void* data, int64_t bytes) {
  ZeroFill fill;
  fill.add(data, bytes);
  fill.run();
}

}  // namespace detection_ops::cpu
