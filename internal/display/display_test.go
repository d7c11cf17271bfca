package display_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/internal/display"
)

func TestHiddenCharactersBecomeEscapes(t *testing.T) {
	assert.Equal(t, `é\n\t\x1b\x7f\u009b\u202e\xff"`, display.Line("é\n\t\x1b\x7f\u009b\u202e\xff\""))
	assert.Equal(t, "a\\r\n    b", display.Lines("a\r\n\tb"))
}

func TestClipCountsCharacters(t *testing.T) {
	assert.Equal(t, "éé…", display.Clip(2, "ééé"))
	assert.Equal(t, "éé", display.Clip(2, "éé"))
}

func TestABodyIsShownAsWhatItIs(t *testing.T) {
	assert.Equal(t, "{\n  \"a\": 1\n}", display.Body([]byte(`{"a":1}`)))
	assert.Equal(t, "plain", display.Body([]byte("plain")))
	assert.Contains(t, display.Body([]byte{8, 0xff}), "00000000  08 ff")
}

func TestAHugeOrDeepBodyStaysSmall(t *testing.T) {
	assert.True(t, strings.HasSuffix(display.Body([]byte(strings.Repeat("a", 64<<10+1000))), "a\n… and 1,000 more bytes"))
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	assert.Equal(t, deep, display.Body([]byte(deep)))
}

func TestCountsAndSpansAreShort(t *testing.T) {
	assert.Equal(t, "1,002,003 rows", display.Plural(1_002_003, "row"))
	assert.Equal(t, "1 row", display.Plural(1, "row"))
	for want, d := range map[string]time.Duration{
		"<1s": time.Millisecond, "59s": 59 * time.Second, "1m 1s": 61 * time.Second, "3h": 3*time.Hour + time.Second, "2d 1h": 49 * time.Hour,
	} {
		assert.Equal(t, want, display.Span(d))
	}
}
