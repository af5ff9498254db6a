// Each way of reading another lane, against where the instruction set's manual says the value comes from.
constexpr int WAYS = 9;

__global__ void shuffle(int *out) {
  int lane = THREAD, value = 100 + lane, *own = out + lane * WAYS;
  own[0] = __builtin_amdgcn_ds_bpermute(4 * (lane ^ 5), value);
  own[1] = __builtin_amdgcn_ds_permute(4 * ((lane + 1) % 32), value);
  own[2] = __builtin_amdgcn_ds_swizzle(value, 0x1F | 6 << 10);
  own[3] = __builtin_amdgcn_ds_swizzle(value, 0x8000 | 0x1B);
  own[4] = __builtin_amdgcn_update_dpp(-1, value, 0x112, 0xF, 0xF, false); // row_shr:2
  own[5] = __builtin_amdgcn_update_dpp(-1, value, 0x101, 0xF, 0x7, true);  // row_shl:1, in three banks
  own[6] = __builtin_amdgcn_update_dpp(-1, value, 0x140, 0x1, 0xF, false); // row_mirror, in the first row
  own[7] = value + __builtin_amdgcn_update_dpp(0, value, 0x123, 0xF, 0xF, true); // row_ror:3, within the addition
#if __GFX9__
  own[8] = __builtin_amdgcn_update_dpp(115, value, 0x142, 0xF, 0xF, false) + (lane < 16 ? 16 : 0); // row_bcast:15
#elif __HIP_DEVICE_COMPILE__
  own[8] = __builtin_amdgcn_permlanex16(0, value, -1, -1, false, false);
#endif
}

int main() {
  int *out = mapped<int>(32 * WAYS), wrong = 0;
  shuffle<<<1, 32>>>(out);
  finish();
  for (int lane = 0; lane < 32; lane++) {
    int at = lane % 16, row = lane - at;
    int expected[WAYS] = {100 + (lane ^ 5),
                          100 + (lane + 31) % 32,
                          100 + (lane ^ 6),
                          100 + (lane ^ 3),
                          at < 2 ? -1 : 98 + lane,
                          at < 12 ? 101 + lane : -1,
                          row ? -1 : 115 - lane,
                          200 + lane + row + (at + 13) % 16,
                          row ? 115 : 131};
    for (int way = 0; way < WAYS; way++)
      wrong += out[lane * WAYS + way] != expected[way] && printf("way %d, lane %d\n", way, lane);
  }
  printf("%d wrong", wrong);
}
