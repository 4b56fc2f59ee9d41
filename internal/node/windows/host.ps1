# Paths, text, the log, retries and outside programs.

function Get-Path($Path) {
    $Path = $Path.Replace('\', '/')
    $root = "$env:LATCHKEY_ROOT".Replace('\', '/').TrimEnd('/')
    if ($root -and !$Path.StartsWith("$root/", 'OrdinalIgnoreCase')) { $Path = $root + ($Path -replace '^[a-z]:') }
    [IO.Path]::GetFullPath($Path).Replace('\', '/')
}

function Get-Folder($Path) { $Path -replace '/[^/]*$' }

function New-Folder($Path) { $null = [IO.Directory]::CreateDirectory($Path) }

function ConvertTo-Data($Text) { [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes("$Text")) }

# The reader drops a byte order mark, and understands the UTF-16 that 5.1's > writes.
function ConvertFrom-Data($Data) {
    [IO.StreamReader]::new([IO.MemoryStream]::new([Convert]::FromBase64String("$Data"))).ReadToEnd()
}

# The escapes of JSON and of TOML's basic strings are among those of a regular expression.
function ConvertFrom-Quoted($Text) {
    if ($Text -match '^"((?:[^"\\]|\\.)*)"') { return [regex]::Unescape($Matches[1]) }
    if ($Text -match "^'([^']*)'") { return $Matches[1] }
    $Text
}

function Get-Hash($Stream) {
    try { [BitConverter]::ToString([Security.Cryptography.SHA256]::Create().ComputeHash($Stream)).Replace('-', '').ToLowerInvariant() }
    finally { $Stream.Dispose() }
}

function Get-HashOfFile($Path) { if ([IO.File]::Exists($Path)) { Get-Hash ([IO.File]::OpenRead($Path)) } }

function Write-Log($Text) {
    # The query of a URL may be a signature.
    $line = 'latchkey: ' + ($Text -replace '\?[^\s"]+', '?...' -replace '\s*[\r\n]\s*', ' ')
    # A container's output breaks while containerd is stopped. That must not keep it stopped.
    try { [IO.File]::AppendAllText($Run.Log, [DateTime]::UtcNow.ToString('u') + " $line`r`n") } catch {}
    try { [Console]::Out.WriteLine($line) } catch {}
}

function Get-Cause($Failure) { $Failure.Exception.GetBaseException().Message.TrimEnd('.') }

function Invoke-Retried($Task, $Attempt, $Tries = 5, [switch]$Quietly) {
    for ($try = 1; ; $try++) {
        try { return & $Attempt }
        catch {
            if ($try -ge $Tries) { throw "$Task failed $Tries times: $(Get-Cause $_)" }
            if (!$Quietly) { Write-Log "$Task failed, and will be tried again: $(Get-Cause $_)" }
            Start-Sleep -Seconds 3
        }
    }
}

# 5.1 turns a line on a program's stderr into an error that quotes it, so the call operator is no use here.
function Invoke-Program($Path, $Arguments, $Stdin) {
    $start = [Diagnostics.ProcessStartInfo]::new($Path, ('"' + ($Arguments -join '" "') + '"'))
    $start.UseShellExecute = $false
    $start.RedirectStandardOutput = $start.RedirectStandardError = $true
    $start.RedirectStandardInput = [bool]$Stdin
    # 5.1 starts the stream with the preamble of the console's encoding, which JSON may not have.
    if ($Stdin -and [Console]::InputEncoding.GetPreamble()) { [Console]::InputEncoding = [Text.UTF8Encoding]::new($false) }
    $process = [Diagnostics.Process]::Start($start)
    try {
        if ($Stdin) { $process.StandardInput.Write($Stdin); $process.StandardInput.Close() }
        $out, $err = $process.StandardOutput.ReadToEndAsync(), $process.StandardError.ReadToEndAsync()
        if (!$process.WaitForExit(300000)) { $process.Kill(); throw "$Path did not end within five minutes" }
        @{ Failed = $process.ExitCode -ne 0; Out = $out.Result; Err = $err.Result }
    }
    finally { $process.Dispose() }
}

# The owner is set too, because any user may have made a folder in ProgramData, and an owner can undo the rest.
function Protect-Path($Path) {
    $inherit = if ([IO.Directory]::Exists($Path)) { 'OICI' }
    $acl = Get-Acl -LiteralPath $Path
    $acl.SetSecurityDescriptorSddlForm("O:BAD:P(A;$inherit;FA;;;SY)(A;$inherit;FA;;;BA)", 'Owner, Access')
    Set-Acl -LiteralPath $Path -AclObject $acl
}
