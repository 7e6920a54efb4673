//! What the keys do.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::widgets::Paragraph;

pub const TABLE_KEYS: &str =
    "q quit  ↑↓ move  Enter detail  ←→ sort  / filter  [ ] { } time  t go to  ? keys";
pub const DETAIL_KEYS: &str =
    "q quit  Esc back  ↑↓ charts  ←→ time  - + span  t go to  n now  ? keys";

const ALL_KEYS: &str = "\
Time      [ ]      one reading back or forward
          { }      ten minutes back or forward
          t        go to a time, such as 03:00, -2h or a date
          n        back to now

Table     ↑ ↓      move; also PgUp, PgDn, Home and End
          Enter    open the workload: its charts, processes and OOM kills
          ← → r    sort by another column, or in reverse
          /        filter by name, kind, image, cgroup or status
          a        every cgroup

Workload  ↑ ↓      more charts, its processes and its events
          ← →      half a chart back or forward
          - +      a shorter or a longer span
          f        a span that fits its life
          Esc      back to the table

Marks     S start   R restart   X OOM kill   E end   ░ nothing was recorded";

pub fn draw(frame: &mut Frame<'_>, area: Rect) {
    frame.render_widget(Paragraph::new(ALL_KEYS), area);
}
