//! Whether a line of a program's output reports a failure.

use super::pattern;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Trouble {
    /// The line says what failed, or why.
    Error,
    /// Anything less, such as a bare `FAIL`.
    Warning,
}

/// `None` for a line that reports no failure.
pub fn of(line: &str) -> Option<Trouble> {
    // The name of a test that passed may well hold a word for an error.
    let reports_error =
        (is_english_error(line) || is_foreign_error(line)) && !line.contains("PASSED");
    if reports_error && !is_bare(line) {
        Some(Trouble::Error)
    } else if reports_error || is_warning(line) {
        Some(Trouble::Warning)
    } else {
        None
    }
}

fn is_english_error(line: &str) -> bool {
    pattern!(
        r"(?x-u)
        # Log levels and verdicts
          \b(?:ERROR|FATAL|FAIL|FAILED|FAILURE|PANIC|CRITICAL|SEVERE|OOMKilled|CrashLoopBackOff)\b
        | (?i:level=(?:error|fatal)|\[(?:error|fatal|crit)\])
        | \bERR! | \b(?:Error|Failed)\s*$ | ^\s*Failed\ to\x20
        # Compilers, linkers and make
        | (?:^|[:\]]\ )\s*(?i:error|fatal|panic)(?:\[\w+\]|\ \w+\d)?:
        | ^(?u:\S)+\.go:\d+:\d+:\x20 | undefined\ reference\ to
        | \*\*\*\ (?u:.)*\ (?:Error|Stop\.)
        # Exceptions and panics
        | \w(?:Error|Exception):\x20 | ^[\w.]+(?:Error|Exception)\s*$ | panicked\ at
        # Test runners
        | ^E\ {3} | ^not\ ok\x20 | \b[1-9]\d*\ (?:failed|failing|errors?)\b
        # Messages of the system
        | (?i:segmentation\ fault|permission\ denied|command\ not\ found|no\ such\ file
            |connection\ refused|out\ of\ memory)"
    )
    .is_match(line)
}

fn is_warning(line: &str) -> bool {
    let english = pattern!(
        r"(?x-u) \bWARN(?:ING)?\b | ^Traceback | (?i:warning):
        | (?i:\b(?:error|failed|failure|exception|timed\ out)\b)"
    );
    let foreign = pattern!(
        r"(?ix) (?:warnung|avertissement|attention|aviso|advertencia|avviso|attenzione|ostrzeżenie
            |waarschuwing|предупреждение|警告|경고)\s?[:：]"
    );
    english.is_match(line) || foreign.is_match(line)
}

/// Finds the word for an error where tools put it, as a label or a level, or one of the system's
/// own messages. In a sentence the word alone means nothing.
fn is_foreign_error(line: &str) -> bool {
    pattern!(
        r"(?x) (?:^|[:：\]])\s*
          (?i:(?:(?:schwerwiegender|fataler|interner|фатальная|критическая|fatale)\x20
              |致命的?な?|严重|嚴重|치명적\ ?)?
            (?:fehler|erreur|error\ fatal|erro|errore|błąd|fout|chyba|hiba|hata|virhe|fel|feil|fejl
              |eroare|lỗi|ошибка|помилка|错误|錯誤|エラー|오류|에러)
            (?:\ (?:fatale?|grave|krytyczny|de\ syntaxe|de\ sintaxis|de\ sintaxe))?)
          (?:\ ?[A-Z]{1,4}[0-9]+)?\s?[:：]
        | (?:^|[\s\[])(?:FEHLER|ERREUR|ERRO|ERRORE|BŁĄD|ОШИБКА|SCHWERWIEGEND|GRAVE
          |FEHLGESCHLAGEN|ÉCHEC)(?:$|[\s\]:])
        | [\[【](?:错误|錯誤|エラー|오류)[\]】]
        | (?i:datei\ oder\ verzeichnis\ nicht\ gefunden|keine\ berechtigung
          |(?:befehl|kommando)\ nicht\ gefunden|speicherzugriffsfehler
          |aucun\ fichier\ ou\ dossier|permission\ non\ accordée
          |commande\ introuvable|erreur\ de\ segmentation
          |no\ existe\ el\ (?:archivo|fichero)|permiso\ denegado
          |orden\ no\ encontrada|violación\ de\ segmento
          |(?:arquivo\ ou\ diretório|ficheiro\ ou\ pasta)\ inexistente
          |permissão\ negada|comando\ não\ encontrado
          |file\ o\ directory\ non\ esistente|permesso\ negato|comando\ non\ trovato
          |nie\ ma\ takiego\ pliku|brak\ dostępu|nie\ znaleziono\ polecenia
          |нет\ такого\ файла|отказано\ в\ доступе|команда\ не\ найдена|ошибка\ сегментирования)
        | 没有那个文件或目录|权限不够|未找到命令|段错误
        | そのようなファイルやディレクトリはありません|許可がありません
        | コマンドが見つかりません
        | 그런\ 파일이나\ 디렉터리가\ 없습니다|허가\ 거부|명령어를\ 찾을\ 수\ 없"
    )
    .is_match(line)
}

/// A verdict that says neither what failed nor why.
fn is_bare(line: &str) -> bool {
    pattern!(
        r"(?xi-u) ^[\s=*\#!:\[\]-]*
            (?:(?:build|tests?|fail|failed|failures?|errors?|fatal|npm|err)[\s=*\#!:.\[\]-]*)+$
        | ^FAIL\s+(?u:\S)+\s+[\d.]+s\s*$"
    )
    .is_match(line)
}

#[cfg(test)]
mod tests {
    use super::{Trouble, of};

    #[test]
    fn an_error_says_what_failed_in_any_language() {
        for line in [
            "a.c:1:2: schwerwiegender Fehler: b.h fehlt",
            "a.c:1:2: erreur\u{a0}: « x » non déclaré",
            "a.cs(1,2): errore CS0103: il nome non esiste",
            "a.c:1:2: erro: x não declarado",
            "cat: x: No existe el archivo o el directorio",
            "a.c:1:2: błąd: x niezadeklarowane",
            "ОШИБКА:  отношение не существует",
            "a.c:1:2: 错误：x 未声明",
            "a.c:1:2: エラー: x が宣言されていません",
            "a.c:1:2: 오류: x 미선언",
            "./a.go:3:9: undefined: total",
            "--- FAIL: TestSum (0.00s)",
        ] {
            assert_eq!(of(line), Some(Trouble::Error), "{line}");
        }
        for line in [
            "FAIL",
            "FAIL\tshop/cart\t0.05s",
            "[INFO] done",
            "BUILD FAILED",
            "Der Fehler ist behoben.",
            "エラーを処理します。",
        ] {
            assert_ne!(of(line), Some(Trouble::Error), "{line}");
        }
    }
}
