// A detector's post-processing, one image a task. Most of the time goes to filtering the scores.
// Those that pass are sorted lazily, only as far as NMS consumes them.
#include <algorithm>
#include <vector>

#include "cpu/boxes/box_list.h"
#include "cpu/boxes/solve.h"
#include "cpu/boxes/sort.h"
#include "cpu/boxes/tuning.h"
#include "cpu/common/threads.h"
#include "cpu/simd/copy.h"

namespace detection_ops::cpu {
namespace {

// Calls `visit(i, score)` for the scores of a line that pass.
template <typename S, typename Visit>
void scan_line(const MulticlassNms& problem, const S* line, int64_t stride, int count,
               const Visit& visit) {
  using W = Wide<S>;
  const CopyKernels<S>& copies = simd_table<CopySimd>();
  const BoxKernels<W>& compute = simd_table<BoxSimd>();
  const auto threshold = static_cast<W>(problem.score_threshold);
  W copy[tuning::kScoreRun];
  int places[tuning::kScoreRun];
  for (int first = 0; first < count; first += tuning::kScoreRun) {
    const int length = min(count - first, tuning::kScoreRun);
    const W* scores = copy;
    if constexpr (std::is_same_v<S, W>) scores = stride == 1 ? line + first : copy;
    if (scores == copy) copies.pack({line + first * stride, stride, 1}, length, 1, copy);
    const W* next = scores == copy ? copy : scores + min(length, count - first - length);
    const int found = compute.filter_above(scores, length, threshold, next, places);
    for (int i = 0; i < found; ++i) visit(first + places[i], scores[places[i]]);
  }
}

// Calls `visit(sort_key)` for the scores of an image that pass, in any order.
template <typename S, typename Visit>
void scan_image(const MulticlassNms& problem, int image, const Visit& visit) {
  const StridedView& scores = problem.scores;
  const int classes = problem.classes;
  const auto* data = static_cast<const S*>(scores.data);
  if (problem.scores_run_along_rows()) {
    for (int label = 0; label < classes; ++label) {
      scan_line(problem, data + scores.offset(image, 0, label), scores.strides[1], problem.rows,
                [&](int row, Wide<S> score) { visit(sort_key_of(score, row * classes + label)); });
    }
    return;
  }
  const int rows_in_line = scores.strides[1] == classes * scores.strides[2] ? problem.rows : 1;
  for (int row = 0; row < problem.rows; row += rows_in_line) {
    scan_line(problem, data + scores.offset(image, row), scores.strides[2], rows_in_line * classes,
              [&](int i, Wide<S> score) { visit(sort_key_of(score, row * classes + i)); });
  }
}

// Its memory is reused from image to image.
template <typename T, typename Key>
class ImageNms {
 public:
  template <typename S>
  void find_candidates(const MulticlassNms& problem, int image) {
    using Candidate = SortKey<Key>;
    if (problem.multi_label) {
      candidates_.clear();
      scan_image<S>(problem, image, [&](Candidate found) { candidates_.push_back(found); });
      return;
    }
    candidates_.assign(problem.rows, Candidate::last());
    scan_image<S>(problem, image, [&](Candidate found) {
      Candidate& best = candidates_[problem.row_of(found.index)];
      best = min(best, found);
    });
    const auto is_absent = [](Candidate candidate) { return candidate.is_last(); };
    candidates_.erase(std::remove_if(candidates_.begin(), candidates_.end(), is_absent),
                      candidates_.end());
  }

  // Writes the detections, and returns how many there are.
  int suppress(const MulticlassNms& problem, int image) {
    const Overlap<T> overlap = problem.rule.in<T>();
    kept_.resize(problem.class_agnostic ? 1 : problem.classes);
    for (BoxList<T>& kept : kept_) kept.clear();

    SortKey<Key>* best = candidates_.data();
    const auto total = static_cast<int>(candidates_.size());
    const int count = min(total, problem.max_candidates);
    int64_t wanted = tuning::kInitialSortSize;
    int sorted = 0;
    int written = 0;
    for (int rank = 0; rank < count && written < problem.max_detections; ++rank) {
      if (rank == sorted) {
        sorted += partial_sort_approx(wanted, best + rank, total - rank);
        wanted *= 2;
      }
      const uint32_t index = best[rank].index;
      const Box<T> box = overlap.sanitised(problem.corners<T>(image, index));
      BoxList<T>& kept = kept_[problem.group_of(index)];
      if (kept.find_suppressor(overlap, box, {0, kept.size()}) >= 0) continue;
      kept.add(overlap, box);
      problem.write<T>(image, written++, index);
    }
    return written;
  }

 private:
  std::vector<SortKey<Key>> candidates_;
  std::vector<BoxList<T>> kept_;  // for each group
};

template <typename T, typename S>
void detect(const MulticlassNms& problem) {
  const int64_t scores = int64_t{problem.images} * problem.rows * problem.classes;
  const int per_task = scores < tuning::kParallelMinScores ? problem.images : 1;
  using State = ImageNms<T, KeyOf<S>>;
  for_each_task<State>(problem.images / per_task, [&](int64_t task, State& nms) {
    const int first = static_cast<int>(task) * per_task;
    for (int image = first; image < first + per_task; ++image) {
      int count = 0;
      if (scores > 0) {
        nms.template find_candidates<S>(problem, image);
        count = nms.suppress(problem, image);
      }
      problem.found.counts[image] = count;
      for (int place = count; place < problem.max_detections; ++place) problem.pad(image, place);
    }
  });
}

}  // namespace

void solve(const MulticlassNms& problem) {
  visit_floating(problem.scores.dtype, [&](auto score) {
    using S = decltype(score);
    return problem.in_float64() ? detect<double, S>(problem) : detect<float, S>(problem);
  });
}

}  // namespace detection_ops::cpu
