#include "moving/staging.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "accounting/sizes.h"
#include "loading/loader.h"
#include "moving/chunks.h"

/* Getting a piece ready takes longer than copying it, so threads take turns on the bus. */
#define PIECE_SIZE (128 * MIB)
enum { THREADS = 8, SMALLEST_PAGE = 4096 };

struct piece {
    int gpu;
    char *memory;
    int64_t size;
    bool is_registered;
    size_t count;
    struct stay {
        struct chunk *chunk; /* NULL if it has left, or never came */
        int64_t offset;
    } stays[PIECE_SIZE / PAGE];
    struct piece *next;
};

static struct piece *pieces;

static void forget_pieces(void) { pieces = NULL; }
IN_FORKED_CHILD(forget_pieces)

bool staging_is_empty(void) { return !pieces; }

/* Without this a copy is only slower. */
static void register_piece(struct piece *piece) {
    if (piece->is_registered) return;
    piece->is_registered =
        real()->cuMemHostRegister_v2(piece->memory, piece->size, CU_MEMHOSTREGISTER_PORTABLE) ==
        CUDA_SUCCESS;
}

static void unregister_piece(struct piece *piece) {
    if (piece->is_registered && gpu_enter(piece->gpu))
        checked(real()->cuMemHostUnregister(piece->memory), "unregister host memory");
    piece->is_registered = false;
}

void staging_unregister(void) {
    for (struct piece *piece = pieces; piece; piece = piece->next) unregister_piece(piece);
}

static bool copy_out(struct piece *piece) {
    struct view views[PIECE_SIZE / PAGE] = {0};
    bool is_copied = true;
    for (size_t i = 0; i < piece->count && is_copied; i++) {
        const struct stay *stay = &piece->stays[i];
        is_copied = view_chunk(&views[i], stay->chunk) &&
                    real()->cuMemcpyDtoHAsync_v2(piece->memory + stay->offset, views[i].address,
                                                 views[i].size, PER_THREAD_STREAM) == CUDA_SUCCESS;
    }
    is_copied &= real()->cuStreamSynchronize(PER_THREAD_STREAM) == CUDA_SUCCESS;
    for (size_t i = 0; i < piece->count; i++) view_close(&views[i]);
    return is_copied;
}

static void fill(struct piece *piece) {
    /* Here, and not under the driver's lock, the kernel clears the pages. */
    for (int64_t at = 0; at < piece->size; at += SMALLEST_PAGE)
        ((volatile char *)piece->memory)[at] = 0;
    bool is_copied = gpu_enter(piece->gpu) && (register_piece(piece), copy_out(piece));
    for (struct stay *stay = piece->stays; stay < piece->stays + piece->count; stay++) {
        if (is_copied && chunk_unmap(stay->chunk)) {
            checked(real()->cuMemRelease(stay->chunk->handle), "release memory");
            chunk_set_place(stay->chunk, STAGED);
        } else {
            stay->chunk = NULL;
        }
    }
}

struct work {
    struct driver *driver;
    struct piece *_Atomic next, *end;
};

static void fill_pieces(struct work *work) {
    for (struct piece *piece = work->next; piece != work->end;)
        if (atomic_compare_exchange_strong(&work->next, &piece, piece->next)) {
            fill(piece);
            piece = work->next;
        }
}

static void *help(void *work) {
    current_driver = ((struct work *)work)->driver;
    fill_pieces(work);
    real()->cuCtxSetCurrent(NULL);
    return NULL;
}

static void fill_in_threads(struct piece *end) {
    struct work work = {current_driver, pieces, end};
    pthread_t helpers[THREADS - 1];
    __typeof__(&pthread_create) create = FIRST(pthread_create);
    size_t count = 0;
    for (struct piece *piece = pieces; piece != end && piece->next != end && count < THREADS - 1;
         piece = piece->next)
        count += create(&helpers[count], NULL, help, &work) == 0;
    fill_pieces(&work);
    while (count--) FIRST(pthread_join)(helpers[count], NULL);
}

/* Returns how many of the chunks it took. */
static size_t add_piece(struct file *file, struct chunk **chunks, size_t count) {
    struct piece piece = {chunks[0]->block->gpu, file->memory + file->used, .next = pieces};
    int64_t room = min(file->size - file->used, PIECE_SIZE);
    for (; piece.count < count && piece.size + chunks[piece.count]->size <= room;
         piece.size += chunks[piece.count++]->size)
        piece.stays[piece.count] = (struct stay){chunks[piece.count], piece.size};
    struct piece *kept = piece.count ? malloc(sizeof piece) : NULL;
    if (!kept) return 0;
    *kept = piece;
    pieces = kept;
    file->used += piece.size;
    return piece.count;
}

void staging_fill(struct staging *staging, struct chunk **chunks, size_t count) {
    struct piece *earlier = pieces;
    for (struct file *file = staging->files; file < staging->files + staging->count; file++)
        for (size_t taken = 1; count && taken; chunks += taken, count -= taken)
            taken = add_piece(file, chunks, count);
    fill_in_threads(earlier);
}

void staging_receive(struct staging *staging, int socket) {
    int numbers[MOST_ENCLOSED];
    int count = descriptors_receive(socket, numbers, MOST_ENCLOSED, &(char){0}, 1, MSG_PEEK);
    staging->count = 0;
    for (int i = 0; i < count; close(numbers[i++])) {
        struct stat file;
        if (fstat(numbers[i], &file) != 0) continue;
        char *memory = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, numbers[i], 0);
        if (memory == MAP_FAILED) continue;
        madvise(memory, file.st_size, MADV_DONTFORK);
        staging->files[staging->count++] = (struct file){memory, file.st_size, 0};
    }
}

/* The rest of the file keeps it alive. */
static void give_back(char *memory, int64_t size) {
    madvise(memory, size, MADV_REMOVE);
    munmap(memory, size);
}

void staging_close(struct staging *staging) {
    for (struct file *file = staging->files; file < staging->files + staging->count; file++)
        if (file->used < file->size) give_back(file->memory + file->used, file->size - file->used);
}

static bool copy_in(const struct chunk *chunk, const char *from) {
    struct view to;
    bool is_copied = view_chunk(&to, chunk) &&
                     real()->cuMemcpyHtoDAsync_v2(to.address, from, chunk->size,
                                                  PER_THREAD_STREAM) == CUDA_SUCCESS &&
                     real()->cuStreamSynchronize(PER_THREAD_STREAM) == CUDA_SUCCESS;
    view_close(&to);
    return is_copied;
}

static bool land(struct chunk *chunk, const char *from, enum place place) {
    if ((place == ON_GPU && !chunk->is_held && !gpu_has_room(chunk->block->gpu, chunk->size)) ||
        chunk_create_memory(chunk, place, &chunk->handle) != CUDA_SUCCESS)
        return false;
    bool is_mapped = chunk_map(chunk, chunk->handle);
    if (is_mapped && copy_in(chunk, from)) {
        chunk_set_place(chunk, place);
        return true;
    }
    if (is_mapped) chunk_unmap(chunk);
    checked(real()->cuMemRelease(chunk->handle), "release memory");
    return false;
}

bool staging_land_some(void) {
    struct piece *piece = pieces;
    if (!gpu_enter(piece->gpu)) return false;
    register_piece(piece);
    for (struct stay *stay = piece->stays; stay < piece->stays + piece->count; stay++) {
        const char *from = piece->memory + stay->offset;
        bool is_held = stay->chunk && stay->chunk->is_held;
        if (stay->chunk && !land(stay->chunk, from, is_held ? ON_GPU : ON_HOST) &&
            !land(stay->chunk, from, is_held ? ON_HOST : ON_GPU))
            return false;
        stay->chunk = NULL;
    }
    unregister_piece(piece);
    give_back(piece->memory, piece->size);
    pieces = piece->next;
    free(piece);
    return true;
}
