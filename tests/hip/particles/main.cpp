// Compares the GPU's results with the host's. The argument is the stiffness; 0 fails an assertion on the GPU.
#include "particles.h"
#include <algorithm>
#include <cstdio>
#include <cstdlib>

int main(int count, char **arguments) {
  int stiffness = count > 1 ? atoi(arguments[1]) : 3;
  std::vector<int> positions;
  for (int at = 0; at < 300; at++)
    positions.push_back(at * 7919 % 2003 - 1000);

  set_stiffness(stiffness);
  std::vector<int> moved = after_steps(positions, 2), sorted = in_order(moved);
  long long total = energy(moved), expected = 0;

  for (int &position : positions) {
    for (int step = 0; step < 2; step++)
      position += -stiffness * position / 8;
    expected += 1LL * (stiffness * position / 8) * position;
  }
  bool has_moved = moved == positions;
  std::sort(positions.begin(), positions.end());
  printf("moved %d, sorted %d, energy %d\n", has_moved, sorted == positions, total == expected);
}
