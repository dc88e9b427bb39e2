package cuda

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/nv/driver"
)

// fakeDevice stands behind a pool, and knows which streams may still be using which segments.
type fakeDevice struct {
	pool
	next     uintptr
	room     int64
	sizes    map[uintptr]int64
	busy     map[*Stream]bool
	lastUser map[uintptr]*Stream // by the address of a segment
	misuse   string
}

func newFakeDevice(room, limit int64) *fakeDevice {
	d := &fakeDevice{next: segmentUnit, room: room, sizes: map[uintptr]int64{}, busy: map[*Stream]bool{},
		lastUser: map[uintptr]*Stream{}}
	d.pool = pool{
		limit: limit,
		alloc: func(size int64) (uintptr, error) {
			if size > d.room {
				return 0, driver.ErrOutOfMemory
			}
			addr := d.next
			d.next, d.room, d.sizes[addr] = addr+uintptr(size), d.room-size, size
			return addr, nil
		},
		free: func(addr uintptr) error {
			if d.sizes[addr] == 0 || d.busy[d.lastUser[addr]] {
				d.misuse = "freed a segment that is unknown or in use"
			}
			d.room += d.sizes[addr]
			delete(d.sizes, addr)
			return nil
		},
		idle: func(s *Stream) bool { return !d.busy[s] },
		drain: func(s *Stream) error {
			d.finish(s)
			return nil
		},
	}
	return d
}

func (d *fakeDevice) finish(s *Stream) {
	d.busy[s] = false
	for addr, user := range d.lastUser {
		if user == s {
			delete(d.lastUser, addr)
		}
	}
}

func newFakeStream() *Stream {
	s := new(Stream)
	s.arena.stream = s
	return s
}

func TestPoolInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const room = 256 << 20
		limit := rapid.SampledFrom([]int64{0, 5<<20 + 100, 100 << 20}).Draw(t, "limit")
		d := newFakeDevice(room, limit)
		streams := []*Stream{newFakeStream(), newFakeStream(), newFakeStream()}
		var used []*block
		t.Repeat(map[string]func(*rapid.T){
			"get": func(t *rapid.T) {
				s := streams[rapid.IntRange(0, 2).Draw(t, "stream")]
				size := alignment * rapid.Int64Range(1, 1<<19).Draw(t, "size")
				b, err := d.get(&s.arena, size)
				if err != nil || b == nil && len(used) == 0 && (limit == 0 || size <= limit) {
					t.Fatalf("no block from an empty pool: %v", err)
				}
				if b == nil {
					return
				}
				last := d.lastUser[b.segment.first.addr]
				if b.size != size || b.addr%alignment != 0 || last != s && d.busy[last] {
					t.Fatalf("got %+v, last used by %p, for %p", b, last, s)
				}
				used, d.busy[s], d.lastUser[b.segment.first.addr] = append(used, b), true, s
			},
			"put": func(t *rapid.T) {
				if len(used) > 0 {
					i := rapid.IntRange(0, len(used)-1).Draw(t, "block")
					d.put(used[i])
					used = slices.Delete(used, i, i+1)
				}
			},
			"finish": func(t *rapid.T) { d.finish(streams[rapid.IntRange(0, 2).Draw(t, "stream")]) },
			"close": func(*rapid.T) {
				d.finish(streams[2])
				d.mergeArena(&streams[2].arena, &streams[0].arena)
				streams[2] = newFakeStream()
			},
			"": func(t *rapid.T) {
				var got PoolStats
				free := 0
				for _, seg := range d.segments {
					end := seg.first.addr
					for b := seg.first; b != nil; b = b.next {
						if b.addr != end || b.used == slices.Contains(seg.arena.free, b) ||
							!b.used && b.next != nil && !b.next.used {
							t.Fatalf("block %+v is out of place, misfiled or not joined", b)
						}
						end += uintptr(b.size)
						if b.used {
							got.InUse, got.Buffers = got.InUse+b.size, got.Buffers+1
						} else {
							free++
						}
					}
					got.Reserved += int64(end - seg.first.addr)
				}
				got.Peak = max(d.stats.Peak, got.InUse)
				filed := len(d.spare.free) + len(streams[0].arena.free) + len(streams[1].arena.free) +
					len(streams[2].arena.free)
				if got != d.stats || got.Buffers != len(used) || got.Reserved != room-d.room || free != filed ||
					limit > 0 && got.Reserved > limit || d.misuse != "" {
					t.Fatalf("counted %+v, but the pool says %+v; %s", got, d.stats, d.misuse)
				}
			},
		})
		for _, b := range used {
			d.put(b)
		}
		if err := d.trim(); err != nil || d.room != room || d.misuse != "" {
			t.Fatalf("trim left %d bytes: %v %s", room-d.room, err, d.misuse)
		}
	})
}

func TestSmallBlocksSpareLargeSegments(t *testing.T) {
	d, s := newFakeDevice(1<<30, 0), newFakeStream()
	large, _ := d.get(&s.arena, 512<<20)
	segment := large.segment
	d.put(large)
	if small, _ := d.get(&s.arena, 256); small.segment == segment {
		t.Error("a small block pins a large segment")
	}
	if b, _ := d.get(&s.arena, 1000<<20); b == nil {
		t.Error("the large segment did not go back to the driver")
	}
}
